/// Lets a type with a `new` from text be made from any kind of string.
macro_rules! from_strings {
    ($type:ty) => {
        crate::strings::from_strings!($type: &str, &String, String);
    };
    ($type:ty: $($string:ty),*) => {$(
        impl From<$string> for $type {
            fn from(text: $string) -> Self {
                Self::new(text)
            }
        }
    )*};
}
pub(crate) use from_strings;
