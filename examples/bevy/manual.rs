//! Compiles the listings of the manual's page on Bevy.

#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/bevy.md")]
struct Listings;
