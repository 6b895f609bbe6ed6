//! Safetensors files, read one tensor at a time so that loading needs little spare memory.

#![allow(unsafe_code, reason = "a file is read straight into a tensor's memory")]

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tch::{Device, Kind, Tensor};

use super::File;
use crate::device::Backend;

pub struct Tensors<'a> {
    /// The only file, or the index of the shards.
    origin: &'a File,
    entries: BTreeMap<String, Entry<'a>>,
}

struct Entry<'a> {
    file: &'a File,
    data_start: u64,
    info: TensorInfo,
    was_read: Cell<bool>,
}

impl Entry<'_> {
    fn elements(&self) -> u64 {
        self.info.shape.iter().map(|&size| size as u64).product()
    }
}

impl<'a> Tensors<'a> {
    pub fn new(origin: &'a File, shards: &'a [File]) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for file in shards {
            let (index, data_start) =
                read_header(file).with_context(|| format!("{file} is not a safetensors file"))?;
            let (size, wanted) = (file.size(), data_start.saturating_add(index.data_len() as u64));
            ensure!(size == wanted, "{file} has {size} bytes, but its header describes {wanted}");
            for (name, info) in index.tensors() {
                ensure!(!entries.contains_key(&name), "two shards hold {}", name.escape_debug());
                let entry = Entry { file, data_start, info: info.clone(), was_read: false.into() };
                entries.insert(name, entry);
            }
        }
        Ok(Self { origin, entries })
    }

    /// The texts in a file's header.
    pub fn notes(file: &File) -> Result<HashMap<String, String>> {
        let (index, _) =
            read_header(file).with_context(|| format!("{file} is not a safetensors file"))?;
        Ok(index.metadata().clone().unwrap_or_default())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn unread(&self) -> Vec<&str> {
        let unread = self.entries.iter().filter(|(_, entry)| !entry.was_read.get());
        unread.map(|(name, _)| name.as_str()).collect()
    }

    pub fn elements(&self) -> u64 {
        self.entries.values().map(Entry::elements).sum()
    }

    /// The largest copy in f32 that a tensor passes through on its way to `backend`.
    pub fn conversion_bytes(&self, backend: Backend) -> u64 {
        let keeps_f32 = backend.kind() == Kind::Float && !backend.is_gpu();
        let copied =
            self.entries.values().filter(|entry| !keeps_f32 || entry.info.dtype != Dtype::F32);
        copied.map(|entry| 4 * entry.elements()).max().unwrap_or(0)
    }

    /// The tensor in f32 on the CPU, which must have this shape and be finite.
    pub fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        let entry = self.entries.get(name);
        let Entry { file, data_start, info, was_read } =
            entry.with_context(|| format!("{} has no tensor {name}", self.origin))?;
        was_read.set(true);
        ensure!(
            info.shape.iter().copied().eq(shape.iter().map(|&size| size as usize)),
            "{file}: {name} has the shape {:?}, not {shape:?}",
            info.shape
        );
        let kind = match info.dtype {
            Dtype::F32 => Kind::Float,
            Dtype::F16 => Kind::Half,
            Dtype::BF16 => Kind::BFloat16,
            other => bail!("{file}: {name} is {other}, not F32, F16 or BF16"),
        };
        let shape: Vec<i64> = shape.iter().copied().map(i64::from).collect();
        let tensor = Tensor::f_zeros(shape, (kind, Device::Cpu))?;
        let size = tensor.numel() * kind.elt_size_in_bytes();
        ensure!(size > 0, "{file}: {name} is empty");
        // SAFETY: the tensor is new, contiguous and on the CPU, so these `size` bytes are
        // initialised and nothing else refers to them. Any bits are a valid float.
        let bytes = unsafe { slice::from_raw_parts_mut(tensor.data_ptr().cast::<u8>(), size) };
        file.reader(data_start + info.data_offsets.0 as u64)
            .read_exact(bytes)
            .with_context(|| format!("cannot read {name} from {file}"))?;

        // A probe would miss a NaN in the embedding of a rare token.
        let tensor = tensor.f_to_kind(Kind::Float)?;
        for extreme in [tensor.f_min()?, tensor.f_max()?] {
            ensure!(
                extreme.f_double_value(&[])?.is_finite(),
                "{file}: {name} holds NaN or infinity"
            );
        }
        Ok(tensor)
    }
}

/// The index of tensors, and the offset at which their data starts.
fn read_header(file: &File) -> Result<(Metadata, u64)> {
    let mut reader = BufReader::new(file.reader(0));
    let mut size = [0; 8];
    reader.read_exact(&mut size)?;
    let size = u64::from_le_bytes(size);
    Ok((serde_json::from_reader(reader.take(size))?, size.saturating_add(8)))
}
