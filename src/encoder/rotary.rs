//! Rotary position embeddings, which pair the first half of a head with the second.

use tch::{Device, Kind, TchError, Tensor};

pub struct Rotary {
    /// In f32 whatever the model's format: bf16 cannot tell one late position from the next.
    frequencies: Tensor,
}

impl Rotary {
    /// Takes the same steps in f32 as transformers, since late positions magnify any rounding.
    pub fn new(theta: f64, head_size: u32, device: Device) -> Result<Self, TchError> {
        let size = i64::from(head_size);
        let steps = Tensor::f_arange_start_step(0, size, 2, (Kind::Float, Device::Cpu))?;
        let frequencies =
            Tensor::f_pow_scalar(theta, &steps.f_div_scalar(size)?)?.f_reciprocal()?;
        Ok(Self { frequencies: frequencies.f_to_device(device)? })
    }

    pub fn at(&self, positions: &Tensor) -> Result<Rotation, TchError> {
        let angles =
            positions.f_to_kind(Kind::Float)?.f_outer(&self.frequencies)?.f_unsqueeze(1)?;
        let (cos, sin) = (angles.f_cos()?, angles.f_sin()?);
        Ok(Rotation {
            cos: Tensor::f_cat(&[&cos, &cos], 2)?,
            signed_sin: Tensor::f_cat(&[&sin.f_neg()?, &sin], 2)?,
        })
    }
}

/// The rotation for each token of a batch, as `[tokens, 1, head size]`.
pub struct Rotation {
    cos: Tensor,
    signed_sin: Tensor,
}

impl Rotation {
    /// `heads` is `[tokens, heads, head size]`.
    pub fn apply(&self, heads: &Tensor) -> Result<Tensor, TchError> {
        let partners = heads.f_roll([heads.size3()?.2 / 2], [2])?;
        heads.f_mul(&self.cos)?.f_addcmul(&partners, &self.signed_sin)?.f_to_kind(heads.f_kind()?)
    }
}
