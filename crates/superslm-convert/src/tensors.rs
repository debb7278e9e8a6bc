//! Reads safetensors files a few rows at a time, so that no large tensor is ever whole in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;
use superslm_format::{Config, Norm};

use crate::{Error, file, folder, json, names};

pub(crate) const SINGLE_FILE: &str = "model.safetensors";
pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";
const MAX_SHARDS: usize = 256;

/// The tensors of a checkpoint.
pub(crate) struct Tensors {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    data_start: u64,
    metadata: Metadata,
}

/// A tensor, being read from its start.
pub(crate) struct Tensor<'a> {
    name: String,
    path: &'a Path,
    file: File,
    dtype: Dtype,
    bytes: Vec<u8>,
}

/// The files that an index names.
pub(crate) fn shard_names(index: &Path) -> Result<BTreeSet<String>, Error> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<String> = json::read::<Index>(index)?.weight_map.into_values().collect();
    if names.len() > MAX_SHARDS {
        return Err(Error::invalid(
            index,
            format_args!("it names {} files, and the limit is {MAX_SHARDS}", names.len()),
        ));
    }
    match names.iter().find(|name| Path::new(name).file_name().is_none_or(|file| file != name.as_str())) {
        Some(name) => Err(Error::invalid(index, format_args!("{name:?} is not a file beside it"))),
        None => Ok(names),
    }
}

impl Tensors {
    pub(crate) fn open(folder: &Path) -> Result<Self, Error> {
        let names = match file::optional(shard_names(&folder.join(INDEX_FILE)))? {
            Some(names) => names,
            None if folder.join(SINGLE_FILE).exists() => BTreeSet::from([SINGLE_FILE.to_owned()]),
            None => return Err(folder::without_weights(folder, &format!("{SINGLE_FILE} or {INDEX_FILE}"))),
        };
        let shards = names.iter().map(|name| Shard::open(folder.join(name))).collect::<Result<_, _>>()?;
        Ok(Self { folder: folder.to_owned(), shards })
    }

    /// Those of one file in `folder`.
    pub(crate) fn open_one(folder: &Path, file: &str) -> Result<Self, Error> {
        let shard =
            file::optional(Shard::open(folder.join(file)))?.ok_or_else(|| folder::without_weights(folder, file))?;
        Ok(Self { folder: folder.to_owned(), shards: vec![shard] })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.shards.iter().flat_map(|shard| shard.metadata.offset_keys())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    pub(crate) fn shape(&self, name: &str) -> Option<&[usize]> {
        self.shards.iter().find_map(|shard| Some(&shard.metadata.info(name)?.shape[..]))
    }

    pub(crate) fn whole(&self, name: &str, shape: &[usize]) -> Result<Vec<f64>, Error> {
        let (mut tensor, mut values) = (self.get(name, shape)?, vec![0.0; shape.iter().product()]);
        tensor.read(&mut values).map(|()| values)
    }

    pub(crate) fn gains(&self, norm: Norm, config: &Config) -> Result<Vec<f64>, Error> {
        self.whole(&names::gains(norm), &[norm.width(config)])
    }

    pub(crate) fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>, Error> {
        let Some((shard, info)) = self.shards.iter().find_map(|shard| Some((shard, shard.metadata.info(name)?))) else {
            return Err(Error::invalid(&self.folder, format_args!("the tensor {name} is missing")));
        };
        let path = &shard.path;
        if info.shape != shape {
            let problem =
                format_args!("the tensor {name} has shape {:?}, but config.json implies {shape:?}", info.shape);
            return Err(Error::invalid(path, problem));
        }
        if ![Dtype::BF16, Dtype::F16, Dtype::F32].contains(&info.dtype) {
            let what = format_args!("the type {} of the tensor {name}", info.dtype);
            return Err(Error::unsupported(what, folder::WEIGHTS));
        }
        let (mut file, _) = file::open(path)?;
        file.seek(SeekFrom::Start(shard.data_start + info.data_offsets.0 as u64)).map_err(Error::reading(path))?;
        Ok(Tensor { name: name.to_owned(), path, file, dtype: info.dtype, bytes: Vec::new() })
    }
}

impl Shard {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let (mut file, size) = file::open(&path)?;
        let mut header = Vec::new();
        (&mut file).take(64).read_to_end(&mut header).map_err(Error::reading(&path))?;
        file::refuse_lfs_pointer(&path, &header)?;
        let length = header.first_chunk().map(|length| u64::from_le_bytes(*length));
        let Some(length) = length.filter(|&length| length <= size - 8) else {
            return Err(Error::invalid(&path, "this is not a safetensors file, or it is truncated: download it again"));
        };
        if length > json::MAX_TEXT_BYTES {
            let problem = format_args!("its header has {length} bytes, and the limit is {}", json::MAX_TEXT_BYTES);
            return Err(Error::invalid(&path, problem));
        }
        header.resize(length as usize, 0);
        file.seek(SeekFrom::Start(8)).and_then(|_| file.read_exact(&mut header)).map_err(Error::reading(&path))?;
        let metadata: Metadata = serde_json::from_slice(&header)
            .map_err(|error| Error::invalid(&path, format_args!("its header is damaged: {error}")))?;
        let expected = (metadata.data_len() as u64).saturating_add(8 + length);
        if size < expected {
            let problem = format_args!("the file is truncated, at {size} of {expected} bytes: download it again");
            return Err(Error::invalid(&path, problem));
        }
        Ok(Self { path, data_start: 8 + length, metadata })
    }
}

impl Tensor<'_> {
    /// Fills `values` with the tensor's next values.
    pub(crate) fn read(&mut self, values: &mut [f64]) -> Result<(), Error> {
        self.bytes.resize(values.len() * self.dtype.bitsize() / 8, 0);
        self.file.read_exact(&mut self.bytes).map_err(Error::reading(self.path))?;
        match self.dtype {
            Dtype::BF16 => decode(&self.bytes, values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F16 => decode(&self.bytes, values, |bytes| f16::from_le_bytes(bytes).to_f32()),
            _ => decode(&self.bytes, values, f32::from_le_bytes),
        }
        if values.iter().all(|value| value.is_finite()) {
            Ok(())
        } else {
            Err(Error::invalid(self.path, format_args!("the tensor {} holds a NaN or an infinity", self.name)))
        }
    }
}

fn decode<const N: usize>(bytes: &[u8], values: &mut [f64], value: impl Fn([u8; N]) -> f32) {
    values.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, &bytes)| *to = value(bytes).into());
}
