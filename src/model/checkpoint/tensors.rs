//! A safetensors file, read one tensor at a time so that loading needs little spare memory.

#![allow(unsafe_code, reason = "a file is read straight into a tensor's memory")]

use std::io::{BufReader, Read};
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use tch::{Device, Kind, Tensor};

use super::File;

pub struct Tensors<'a> {
    file: &'a File,
    index: Metadata,
    data_start: u64,
}

impl<'a> Tensors<'a> {
    pub fn new(file: &'a File) -> Result<Self> {
        let (index, data_start) =
            read_header(file).with_context(|| format!("{file} is not a safetensors file"))?;
        let (size, expected) = (file.size(), data_start.saturating_add(index.data_len() as u64));
        ensure!(size == expected, "{file} has {size} bytes, but its header describes {expected}");
        Ok(Self { file, index, data_start })
    }

    pub fn names(&self) -> Vec<String> {
        self.index.offset_keys()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.index.info(name).is_some()
    }

    /// The tensor in f32 on the CPU, which must have this shape.
    pub fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        let file = self.file;
        let info = self.index.info(name).with_context(|| format!("{file} has no tensor {name}"))?;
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
        file.reader(self.data_start + info.data_offsets.0 as u64)
            .read_exact(bytes)
            .with_context(|| format!("cannot read {name} from {file}"))?;
        Ok(tensor.f_to_kind(Kind::Float)?)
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
