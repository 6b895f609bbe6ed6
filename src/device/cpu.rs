//! The bindings of the kernels in `cpu/`, which are compiled once for each instruction set.
//! `cpu/kernels.h` documents these types.

#![allow(unsafe_code, reason = "this is the boundary to C++")]

use std::ffi::c_void;

use tch::Tensor;

pub const MAX_HEAD_SIZE: i64 = 256;

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(&'static Kernels);

impl Isa {
    /// The fastest first. The last is plain C++, so there is always one.
    pub fn available() -> Vec<Self> {
        let mut all = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            let has_avx512 =
                is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vnni");
            all.extend(has_avx512.then_some(Self(&avx512::KERNELS)));
            all.extend(has_avx2.then_some(Self(&avx2::KERNELS)));
        }
        all.push(Self(&portable::KERNELS));
        all
    }

    pub fn fastest() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Without an instruction for them, products of integers are slower than those of floats.
    pub fn has_integer_dot_products(self) -> bool {
        self != Self(&portable::KERNELS)
    }

    pub fn kernels(self) -> &'static Kernels {
        self.0
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Isa {}

type Quantize = unsafe extern "C" fn(&QuantizedLinear, *const f32, &QuantizedTokens);
type Multiply = unsafe extern "C" fn(&QuantizedLinear, &QuantizedTokens, *mut f32);

#[derive(Debug)]
pub struct Kernels {
    name: &'static str,
    /// The outputs in one panel of a quantized weight.
    pub panel_width: i64,
    pub quantize: Quantize,
    pub multiply: Multiply,
    pub quantize_blocks: Quantize,
    pub multiply_blocks: Multiply,
    pub combine: unsafe extern "C" fn(&QuantizedLinear, &QuantizedTokens, *const i32, *mut f32),
    pub store: unsafe extern "C" fn(&Attention, &Heads, &Heads),
    pub attend: unsafe extern "C" fn(&Attention),
}

macro_rules! kernels {
    ($isa:ident, panel_width = $panel_width:literal) => {
        mod $isa {
            use super::{Attention, Heads, Kernels, QuantizedLinear, QuantizedTokens};

            unsafe extern "C" {
                #[link_name = concat!("spanwatch_quantize_", stringify!($isa))]
                fn quantize(_: &QuantizedLinear, _: *const f32, _: &QuantizedTokens);
                #[link_name = concat!("spanwatch_multiply_", stringify!($isa))]
                fn multiply(_: &QuantizedLinear, _: &QuantizedTokens, _: *mut f32);
                #[link_name = concat!("spanwatch_quantize_blocks_", stringify!($isa))]
                fn quantize_blocks(_: &QuantizedLinear, _: *const f32, _: &QuantizedTokens);
                #[link_name = concat!("spanwatch_multiply_blocks_", stringify!($isa))]
                fn multiply_blocks(_: &QuantizedLinear, _: &QuantizedTokens, _: *mut f32);
                #[link_name = concat!("spanwatch_combine_", stringify!($isa))]
                fn combine(_: &QuantizedLinear, _: &QuantizedTokens, _: *const i32, _: *mut f32);
                #[link_name = concat!("spanwatch_store_", stringify!($isa))]
                fn store(_: &Attention, _: &Heads, _: &Heads);
                #[link_name = concat!("spanwatch_attend_", stringify!($isa))]
                fn attend(_: &Attention);
            }

            pub static KERNELS: Kernels = Kernels {
                name: stringify!($isa),
                panel_width: $panel_width,
                quantize,
                multiply,
                quantize_blocks,
                multiply_blocks,
                combine,
                store,
                attend,
            };
        }
    };
}

kernels!(portable, panel_width = 8);
#[cfg(target_arch = "x86_64")]
kernels!(avx2, panel_width = 16);
#[cfg(target_arch = "x86_64")]
kernels!(avx512, panel_width = 32);

#[repr(C)]
pub struct QuantizedLinear {
    pub panels: *const c_void,
    pub scales: *const f32,
    pub bias: *const f32,
    pub inputs: i64,
    pub outputs: i64,
    pub weight_bytes: i64,
    pub max_input_norm: f32,
}

#[repr(C)]
pub struct QuantizedTokens {
    pub values: *mut c_void,
    pub scales: *mut c_void,
    pub count: i64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Heads {
    pub data: *mut f32,
    pub row_stride: i64,
    pub head_stride: i64,
}

impl Heads {
    pub fn of(tensor: &Tensor) -> Self {
        let strides = tensor.stride();
        Self { data: tensor.data_ptr().cast(), row_stride: strides[0], head_stride: strides[1] }
    }

    pub fn skip(self, rows: usize) -> Self {
        Self { data: self.data.wrapping_add(rows * self.row_stride as usize), ..self }
    }
}

#[repr(C)]
pub struct KeyRange {
    pub keys: Heads,
    pub values: Heads,
    pub count: i64,
}

#[repr(C)]
pub struct Segment {
    pub first_query: i64,
    pub queries: i64,
    pub first_range: i64,
    pub ranges: i64,
}

#[repr(C)]
pub struct Attention {
    pub queries: Heads,
    pub output: Heads,
    pub segments: *const Segment,
    pub ranges: *const KeyRange,
    pub segment_count: i64,
    pub query_heads: i64,
    pub key_heads: i64,
    pub head_size: i64,
    pub reach: i64,
}
