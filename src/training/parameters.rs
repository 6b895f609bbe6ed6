//! A model's tensors in f32, and which of them learn.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tch::{Device, Kind, Tensor};

use crate::checkpoint::{Checkpoint, Store, Stored};
use crate::device::{Backend, Shape};
use crate::encoder::{self, Weights};

/// `lora_alpha` over the rank.
pub const LORA_SCALE: u32 = 2;
const CPU: (Kind, Device) = (Kind::Float, Device::Cpu);
const WORD_TABLES: [&str; 3] = ["word_embeddings", "tok_embeddings", "embed_tokens"];

pub type Named = BTreeMap<String, Tensor>;

pub struct Parameters {
    pub lora_rank: Option<u32>,
    learned: Named,
    frozen: Named,
    /// The table of words is cut down to these ids, since the other rows get no gradient. They are
    /// two thirds of XLM-R.
    ids: Vec<u32>,
    /// The whole table, with its name.
    words: Option<(String, Tensor)>,
}

impl Parameters {
    /// It learns which tensors there are by building the encoder, and recording what that reads.
    pub fn read(checkpoint: &Checkpoint, lora_rank: Option<u32>) -> Result<(Self, Shape)> {
        let mut stored = checkpoint.stored()?;
        let earlier = stored.adapter.take_if(|_| lora_rank.is_some());
        let recorder = Recorder { stored, tensors: RefCell::default() };
        let weights = Weights::to_train(&recorder, Backend::CPU);
        let shape = encoder::build(checkpoint.family(), checkpoint.config(), &weights)?.shape();
        recorder.stored.ensure_adapter_is_used()?;

        let learns =
            |(name, _): &(String, _)| lora_rank.is_none() || name.starts_with("classifier.");
        let (mut learned, frozen): (Named, Named) =
            recorder.tensors.take().into_iter().partition(learns);
        if let Some(rank) = lora_rank {
            for (name, weight) in
                frozen.iter().filter(|(name, it)| name.contains(".layer") && it.dim() == 2)
            {
                let ((outputs, inputs), [down, up]) = (weight.size2()?, lora_names(name));
                let bound = (inputs as f64).sqrt().recip();
                learned.insert(
                    down,
                    Tensor::f_empty([rank.into(), inputs], CPU)?.f_uniform_(-bound, bound)?,
                );
                learned.insert(up, Tensor::f_zeros([outputs, rank.into()], CPU)?);
            }
        }
        if let Some((adapter, rank)) = earlier.zip(lora_rank) {
            ensure!(
                (adapter.rank, adapter.scale) == (rank, LORA_SCALE.into()),
                "base is an adapter of rank {}; to train it further, lora_rank must be that, \
                 and its lora_alpha twice that",
                adapter.rank
            );
            for (name, tensor) in learned.iter_mut().filter(|(name, _)| adapter.has(name)) {
                *tensor = adapter
                    .take(name, &Vec::from_iter(tensor.size().iter().map(|&it| it as u32)))?;
            }
            adapter.ensure_used()?;
        }
        Ok((Self { lora_rank, learned, frozen, ids: Vec::new(), words: None }, shape))
    }

    pub fn prepare(&mut self, ids: Vec<u32>, device: Device) -> Result<()> {
        self.ids = ids;
        let rows = self.rows()?;
        for (tensors, learns) in [(&mut self.learned, true), (&mut self.frozen, false)] {
            for (name, tensor) in tensors {
                if WORD_TABLES.iter().any(|table| name.contains(table)) {
                    self.words = Some((name.clone(), tensor.shallow_clone()));
                    *tensor = tensor.f_index_select(0, &rows)?;
                }
                *tensor = tensor.f_to_device(device)?.f_set_requires_grad(learns)?;
            }
        }
        Ok(())
    }

    pub fn row_of(&self, id: u32) -> i64 {
        self.ids.partition_point(|&known| known < id) as i64
    }

    pub fn learned(&self) -> &Named {
        &self.learned
    }

    /// The trained tensors, with the word embeddings restored to the whole vocabulary.
    pub fn to_export(&self) -> Result<Named> {
        let mut tensors: Named =
            self.learned.iter().map(|(name, it)| (name.clone(), it.shallow_clone())).collect();
        if let Some((name, whole)) = &self.words
            && let Some(table) = tensors.get_mut(name)
        {
            *table = whole.f_index_copy(0, &self.rows()?, &table.f_to_device(Device::Cpu)?)?;
        }
        Ok(tensors)
    }

    fn rows(&self) -> Result<Tensor> {
        Ok(Tensor::f_from_slice(&Vec::from_iter(self.ids.iter().copied().map(i64::from)))?)
    }
}

impl Store for Parameters {
    fn read(&self, name: &str, _: &[u32]) -> Result<Tensor> {
        let tensor = self.learned.get(name).or(self.frozen.get(name));
        let tensor = tensor.with_context(|| format!("there is no tensor {name}"))?;
        Ok(match lora_names(name).map(|name| self.learned.get(&name)) {
            [Some(down), Some(up)] => {
                tensor.f_addmm(&up.f_mul_scalar(f64::from(LORA_SCALE))?, down)?
            }
            _ => tensor.shallow_clone(),
        })
    }
}

/// The names that PEFT gives a weight's two LoRA matrices. A bias has none under these names.
fn lora_names(tensor: &str) -> [String; 2] {
    ["lora_A", "lora_B"].map(|part| format!("{}.{part}.weight", tensor.trim_end_matches(".weight")))
}

/// Keeps what it hands out, and makes up the classifier that a pretrained encoder lacks.
struct Recorder<'a> {
    stored: Stored<'a>,
    tensors: RefCell<Named>,
}

impl Store for Recorder<'_> {
    fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        let is_new = !self.stored.has(name);
        let tensor = match (name, shape) {
            ("classifier.weight", &[_, width]) if is_new => {
                Tensor::f_randn([2, width.into()], CPU)?.f_mul_scalar(0.005)?
            }
            // The bias starts toward "supported", which most tokens are.
            ("classifier.bias", _) if is_new => Tensor::f_from_slice(&[1.0f32, -1.0])?,
            _ => self.stored.read(name, shape)?,
        };
        self.tensors.borrow_mut().insert(name.into(), tensor.shallow_clone());
        Ok(tensor)
    }
}
