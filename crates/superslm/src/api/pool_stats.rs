/// How full a [`PrefixPool`](crate::PrefixPool) was at one moment. Tokens are counted in whole pages of 16.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let stats = superslm::PrefixPool::builder(&model).tokens(1024).build()?.stats();
/// assert_eq!(stats.tokens() - stats.reserved_tokens(), 1024);
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolStats {
    pub(super) bytes: u64,
    pub(super) tokens: usize,
    pub(super) reserved_tokens: usize,
    pub(super) used_tokens: usize,
    pub(super) prefixes: usize,
}

impl PoolStats {
    /// The memory that the pool takes, however full it is.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The pool's size.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// What live prefixes and sequences have reserved. The rest is free for new ones.
    pub fn reserved_tokens(&self) -> usize {
        self.reserved_tokens
    }

    /// What holds keys and values now. A shared page counts once.
    pub fn used_tokens(&self) -> usize {
        self.used_tokens
    }

    /// How many different prefixes are alive.
    pub fn prefixes(&self) -> usize {
        self.prefixes
    }
}
