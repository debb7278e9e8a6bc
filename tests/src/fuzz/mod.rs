//! The fuzz targets, as functions.
//!
//! Random bytes would never get past a file's hash. So an input is a list of choices: which good file to start from,
//! and how to damage it before it is sealed again. Each target says whether its input was accepted, and so was run.
//! It panics on a finding.

mod checkpoints;
mod choices;
mod files;
mod forge;
mod json;
mod run;
mod saves;
mod schemas;
mod search;
mod seeds;
mod tokenizers;

pub use checkpoints::checkpoint;
pub use choices::random_inputs;
pub use files::{adapter, adapter_on, model, model_on};
pub use saves::{prefix, save};
pub use schemas::schema;
pub use search::{embedder, embedder_on, index};
pub use tokenizers::tokenizer;

#[cfg(test)]
mod tests {
    use super::*;

    /// The quick version: the same inputs every time, with no coverage to guide them.
    macro_rules! seeded {
        ($($target:ident: $rounds:literal),*) => {$(
            #[test]
            fn $target() {
                let accepted = random_inputs().take($rounds).filter(|input| super::$target(input)).count();
                assert!(($rounds / 20..$rounds).contains(&accepted), "{accepted} were accepted");
            }
        )*};
    }

    seeded!(model: 1500, adapter: 500, save: 3000, prefix: 1500, schema: 1000, tokenizer: 1500, checkpoint: 60);
    seeded!(embedder: 800, index: 600);

    /// The branch of fewer characters has more bytes.
    #[test]
    fn a_reply_at_its_least_limit_closes_when_characters_differ_in_width() {
        let schema = superslm::Schema::regex(&super::seeds::BASE, "ééééééemail|éobjectobject").unwrap();
        assert!((0..8).all(|seed| super::schemas::generate(&schema, false, seed, 0)));
    }
}
