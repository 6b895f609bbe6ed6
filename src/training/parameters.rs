//! A model's tensors in f32, and which of them learn.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tch::{Device, Kind, Tensor};

use crate::checkpoint::{Checkpoint, Store, Stored};
use crate::device::{Backend, LinearKernel, Lora, Shape};
use crate::encoder::{self, KIND_HEAD, Weights};

/// `lora_alpha` over the rank.
pub const LORA_SCALE: u32 = 2;
const CPU: (Kind, Device) = (Kind::Float, Device::Cpu);
const WORD_TABLES: [&str; 3] = ["word_embeddings", "tok_embeddings", "embed_tokens"];

pub type Named = BTreeMap<String, Tensor>;

/// Which of a model's weights learn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// With it, only an adapter and the heads learn.
    pub lora_rank: Option<u32>,
    /// This many of the lowest layers do not, and with any of them the embeddings.
    pub frozen_layers: usize,
    /// A model that lacks the head for kinds gets one.
    pub adds_kind_head: bool,
}

impl Tuning {
    /// For a model that only predicts.
    pub const NONE: Self =
        Self { lora_rank: None, frozen_layers: usize::MAX, adds_kind_head: false };

    fn freezes(self, tensor: &str) -> bool {
        let mut parts = tensor.split('.').skip_while(|part| !["layer", "layers"].contains(part));
        match parts.nth(1).and_then(|index| index.parse::<usize>().ok()) {
            Some(layer) => layer < self.frozen_layers,
            None => self == Self::NONE || (self.frozen_layers > 0 && tensor.contains("embed")),
        }
    }
}

pub struct Parameters {
    pub tuning: Tuning,
    /// What is exported: the whole model, or an adapter.
    own: Named,
    /// The model under an adapter.
    base: Named,
    /// The table of words is cut down to these ids, since the other rows get no gradient. They are
    /// two thirds of XLM-R.
    ids: Vec<u32>,
    /// The whole table, with its name.
    words: Option<(String, Tensor)>,
}

impl Parameters {
    /// It learns which tensors there are by building the encoder, and recording what that reads.
    pub fn read(checkpoint: &Checkpoint, tuning: Tuning) -> Result<(Self, Shape)> {
        let (mut stored, lora_rank) = (checkpoint.stored()?, tuning.lora_rank);
        let has_kinds = tuning.adds_kind_head || stored.has(&format!("{KIND_HEAD}.weight"));
        let earlier = stored.adapter.take_if(|_| lora_rank.is_some());
        let recorder = Recorder { stored, has_kinds, tensors: RefCell::default() };
        let weights = Weights::to_train(&recorder, Backend::CPU, LinearKernel::Plain);
        let shape = encoder::build(checkpoint.family(), checkpoint.config(), &weights)?.shape();
        recorder.stored.ensure_adapter_is_used()?;

        let is_own = |(name, _): &(String, _)| lora_rank.is_none() || is_head(name);
        let (mut own, base): (Named, Named) = recorder.tensors.take().into_iter().partition(is_own);
        if let Some(rank) = lora_rank {
            for (name, weight) in
                base.iter().filter(|(name, it)| name.contains(".layer") && it.dim() == 2)
            {
                let ((outputs, inputs), [down, up]) = (weight.size2()?, lora_names(name));
                let bound = (inputs as f64).sqrt().recip();
                own.insert(
                    down,
                    Tensor::f_empty([rank.into(), inputs], CPU)?.f_uniform_(-bound, bound)?,
                );
                own.insert(up, Tensor::f_zeros([outputs, rank.into()], CPU)?);
            }
        }
        if let Some((adapter, rank)) = earlier.zip(lora_rank) {
            ensure!(
                (adapter.rank, adapter.scale) == (rank, LORA_SCALE.into()),
                "base is an adapter of rank {}; to train it further, lora_rank must be that, \
                 and its lora_alpha twice that",
                adapter.rank
            );
            for (name, tensor) in own.iter_mut().filter(|(name, _)| adapter.has(name)) {
                *tensor = adapter
                    .take(name, &Vec::from_iter(tensor.size().iter().map(|&it| it as u32)))?;
            }
            adapter.ensure_used()?;
        }
        Ok((Self { tuning, own, base, ids: Vec::new(), words: None }, shape))
    }

    pub fn prepare(&mut self, ids: Vec<u32>, device: Device) -> Result<()> {
        self.ids = ids;
        let rows = self.rows()?;
        for (tensors, is_own) in [(&mut self.own, true), (&mut self.base, false)] {
            for (name, tensor) in tensors {
                if WORD_TABLES.iter().any(|table| name.contains(table)) {
                    self.words = Some((name.clone(), tensor.shallow_clone()));
                    *tensor = tensor.f_index_select(0, &rows)?;
                }
                let learns = is_own && !self.tuning.freezes(name);
                *tensor = tensor.f_to_device(device)?.f_set_requires_grad(learns)?;
            }
        }
        Ok(())
    }

    pub fn row_of(&self, id: u32) -> i64 {
        self.ids.partition_point(|&known| known < id) as i64
    }

    pub fn learned(&self) -> Named {
        let learned = self.own.iter().filter(|(_, tensor)| tensor.requires_grad());
        learned.map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }

    /// The trained tensors, with the word embeddings restored to the whole vocabulary.
    pub fn to_export(&self) -> Result<Named> {
        let mut tensors: Named =
            self.own.iter().map(|(name, it)| (name.clone(), it.shallow_clone())).collect();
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
        let tensor = self.own.get(name).or(self.base.get(name));
        let tensor = tensor.with_context(|| format!("there is no tensor {name}"))?;
        Ok(match lora_names(name).map(|name| self.own.get(&name)) {
            [Some(down), Some(up)] if !down.requires_grad() => {
                tensor.f_addmm(&up.f_mul_scalar(f64::from(LORA_SCALE))?, down)?
            }
            _ => tensor.shallow_clone(),
        })
    }

    fn has(&self, name: &str) -> bool {
        self.own.contains_key(name) || self.base.contains_key(name)
    }

    fn lora(&self, module: &str) -> Option<Lora> {
        let [down, up] =
            lora_names(module).map(|name| self.own.get(&name).map(Tensor::shallow_clone));
        Some(Lora { down: down.filter(Tensor::requires_grad)?, up: up?, scale: LORA_SCALE.into() })
    }
}

/// The names that PEFT gives a weight's two LoRA matrices. A bias has none under these names.
fn lora_names(tensor: &str) -> [String; 2] {
    ["lora_A", "lora_B"].map(|part| format!("{}.{part}.weight", tensor.trim_end_matches(".weight")))
}

fn is_head(tensor: &str) -> bool {
    tensor.split_once('.').is_some_and(|(module, _)| ["classifier", KIND_HEAD].contains(&module))
}

/// Keeps what it hands out, and makes up the heads that a pretrained encoder lacks.
struct Recorder<'a> {
    stored: Stored<'a>,
    has_kinds: bool,
    tensors: RefCell<Named>,
}

impl Store for Recorder<'_> {
    fn read(&self, name: &str, shape: &[u32]) -> Result<Tensor> {
        let is_new = is_head(name) && !self.stored.has(name);
        let tensor = match (name, shape) {
            (_, &[_, width]) if is_new => {
                Tensor::f_randn([2, width.into()], CPU)?.f_mul_scalar(0.005)?
            }
            // The bias starts toward "supported", which most tokens are.
            ("classifier.bias", _) if is_new => Tensor::f_from_slice(&[1.0f32, -1.0])?,
            _ if is_new => Tensor::f_zeros([2], CPU)?,
            _ => self.stored.read(name, shape)?,
        };
        self.tensors.borrow_mut().insert(name.into(), tensor.shallow_clone());
        Ok(tensor)
    }

    fn has(&self, name: &str) -> bool {
        self.stored.has(name) || (self.has_kinds && is_head(name))
    }
}
