use std::path::PathBuf;
use std::sync::OnceLock;

use superslm::Embedder;
use superslm_convert::EmbedderConversion;

const NAME: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// all-MiniLM-L6-v2, freshly converted.
#[derive(Debug)]
pub struct MiniLm {
    /// The checkpoint, in the Hugging Face cache.
    pub folder: PathBuf,
    /// The converted file, loaded with the default settings.
    pub embedder: Embedder,
}

/// As [`smol`](crate::smol), for the embedder.
pub fn minilm() -> Option<&'static MiniLm> {
    static MINILM: OnceLock<Result<MiniLm, String>> = OnceLock::new();
    let minilm = MINILM.get_or_init(|| {
        let folder = superslm_convert::download(NAME, |_| {}).map_err(|error| error.to_string())?;
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("minilm.sslm");
        assert_eq!(EmbedderConversion::new(&folder).write(&path).unwrap().saturation.total(), 0);
        Ok(MiniLm { folder, embedder: Embedder::load(std::fs::read(path).unwrap()).unwrap() })
    });
    minilm.as_ref().inspect_err(|error| crate::needs::skip(error)).ok()
}
