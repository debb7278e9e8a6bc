use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use superslm::Model;
use superslm_convert::Conversion;

const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// SmolLM2-135M-Instruct, freshly converted.
#[derive(Debug)]
pub struct Smol {
    /// The checkpoint, in the Hugging Face cache.
    pub folder: PathBuf,
    /// The converted file.
    pub bytes: Arc<[u8]>,
    /// The file, loaded with the default settings.
    pub model: Model,
}

/// Downloads and converts the model, once. If it cannot be downloaded, CI fails and anyone else is told.
pub fn smol() -> Option<&'static Smol> {
    static SMOL: OnceLock<Result<Smol, String>> = OnceLock::new();
    let smol = SMOL.get_or_init(|| {
        let folder = superslm_convert::download(NAME, |_| {}).map_err(|error| error.to_string())?;
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("smol.sslm");
        assert_eq!(Conversion::new(&folder).write(&path).unwrap().saturation.total(), 0);
        let bytes: Arc<[u8]> = std::fs::read(path).unwrap().into();
        Ok(Smol { folder, model: Model::load(bytes.clone()).unwrap(), bytes })
    });
    smol.as_ref().inspect_err(|error| crate::needs::skip(error)).ok()
}
