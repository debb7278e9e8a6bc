use std::borrow::Cow;

/// A saved sequence, on its way to [`load`](crate::Sequence::load) or [`restore`](crate::PrefixPool::restore). A
/// `Vec<u8>` converts into one, and so does a reference to any bytes.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// let saved: Vec<u8> = mara.save();
/// mara.load(&saved)?; // lent
/// mara.load(saved)?; // given
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// The difference matters for a [full save](crate::Sequence::request_full_save), which has megabytes.
///
/// - **Give it, in a frame.** The call checks only the conversation, and steps check the KV cache. If only that is
///   damaged, the conversation is prefilled instead, and nothing is lost. A full save of format version 1 is checked as
///   if it were lent.
/// - **Lend it, on a loading screen.** The call blocks while it copies and checks all the bytes, and refuses any
///   damage.
#[derive(Debug)]
pub struct SaveBytes<'a>(pub(super) Cow<'a, [u8]>);

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for SaveBytes<'a> {
    fn from(bytes: &'a T) -> Self {
        Self(Cow::Borrowed(bytes.as_ref()))
    }
}

impl From<Vec<u8>> for SaveBytes<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Cow::Owned(bytes))
    }
}
