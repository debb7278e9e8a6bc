use std::sync::Arc;

use superslm_core::ComputeBackend;
use superslm_cpu::Cpu;
use superslm_format::chat::{ChatFormat, Thinking};
use superslm_format::{AdapterFile, Bytes, Config, Digest, ModelFile, Vocabulary, hex};

use super::adapter::Adapter;
use super::registry::{AdapterRef, Registry};
use crate::backend::{Engine, engine};
use crate::error::{Error, in_range};

/// A model's file on one backend.
#[derive(Debug)]
pub(crate) struct Weights {
    pub(crate) engine: Arc<dyn Engine>,
    /// Holds the file, whichever backend the engine is.
    pub(crate) cpu: Arc<Cpu>,
    pub(crate) adapters: Registry,
    /// Hashed once, since every save has it.
    pub(crate) tokens_digest: Digest,
}

impl Weights {
    pub(crate) fn new(engine: Arc<dyn Engine>, cpu: Arc<Cpu>) -> Arc<Self> {
        Arc::new(Self { tokens_digest: cpu.file().tokens_digest(), engine, cpu, adapters: Registry::default() })
    }

    pub(crate) fn on_cpu(cpu: Cpu) -> Arc<Self> {
        let cpu = Arc::new(cpu);
        Self::new(engine(Arc::clone(&cpu)), cpu)
    }

    pub(crate) fn file(&self) -> &ModelFile {
        self.cpu.file()
    }

    pub(crate) fn config(&self) -> &Config {
        self.file().config()
    }

    pub(crate) fn vocabulary(&self) -> Vocabulary<'_> {
        self.file().vocabulary()
    }

    /// The hash of the file.
    pub(crate) fn identity(&self) -> &Digest {
        self.file().container().identity()
    }

    pub(crate) fn chat_format(&self) -> Result<&ChatFormat, Error> {
        self.file().chat_format().ok_or(Error::NoChatTemplate)
    }

    pub(crate) fn thinking(&self) -> Result<&Thinking, Error> {
        self.file().chat_format().and_then(|format| format.thinking.as_ref()).ok_or(Error::CannotThink)
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<(), Error> {
        for &token in tokens {
            in_range("a token id", token as usize, 0, self.config().vocabulary - 1)?;
        }
        Ok(())
    }

    pub(crate) fn load_adapter(&self, bytes: Bytes) -> Result<Adapter, Error> {
        let file = AdapterFile::new(bytes)?;
        if file.base() != self.identity() || file.config() != self.config() {
            return Err(Error::OtherBase { adapter: file.name().to_owned(), base: hex(file.base()) });
        }
        let adapter = Adapter::upload(&self.engine, file)?;
        self.adapters.add(&adapter);
        Ok(adapter)
    }

    /// `adapter` as this backend has it: itself, or the same file loaded here.
    pub(crate) fn own_adapter(&self, adapter: Option<&Adapter>) -> Result<Option<Adapter>, Error> {
        let Some(adapter) = adapter else { return Ok(None) };
        if adapter.is_on(&self.engine) {
            Ok(Some(adapter.clone()))
        } else if adapter.base() != self.identity() {
            Err(Error::OtherModel)
        } else {
            self.adapters.exactly(&AdapterRef::to(adapter)).map(Some)
        }
    }
}
