//! Tensors to and from safetensors files, in f32.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use safetensors::{Dtype, View};
use tch::{Device, Tensor};

use crate::checkpoint::{File, Tensors};
use crate::files;

struct Saved {
    tensor: Tensor,
    shape: Vec<usize>,
}

impl View for Saved {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; self.data_len()];
        self.tensor.copy_data_u8(&mut bytes, self.tensor.numel());
        bytes.into()
    }

    fn data_len(&self) -> usize {
        self.tensor.numel() * size_of::<f32>()
    }
}

pub fn write(
    path: &Path,
    tensors: impl Iterator<Item = (String, Tensor)>,
    (key, note): (&str, String),
) -> Result<()> {
    let saved = tensors.map(|(name, tensor)| {
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        Ok((
            name,
            Saved { tensor: tensor.f_detach()?.f_to_device(Device::Cpu)?.f_contiguous()?, shape },
        ))
    });
    let (saved, notes) = (saved.collect::<Result<Vec<_>>>()?, HashMap::from([(key.into(), note)]));
    files::replace(path, |draft| Ok(safetensors::serialize_to_file(saved, Some(notes), draft)?))
}

pub fn note(path: &Path, key: &str) -> Result<String> {
    let file = open(path)?;
    Tensors::notes(&file)?.remove(key).with_context(|| format!("{file} has no {key}"))
}

pub fn read_into(path: &Path, tensors: impl Iterator<Item = (String, Tensor)>) -> Result<()> {
    let files = [open(path)?];
    let saved = Tensors::new(&files[0], &files)?;
    for (name, mut tensor) in tensors {
        let shape: Vec<_> = tensor.size().into_iter().map(|size| size as u32).collect();
        tensor.f_copy_(&saved.read(&name, &shape)?)?;
    }
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    File::find(path)?.with_context(|| format!("there is no {}", path.display()))
}
