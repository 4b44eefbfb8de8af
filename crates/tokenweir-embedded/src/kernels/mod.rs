//! The arithmetic that candle cannot do for us.
//!
//! Its matrix products add up in an order that depends on the number of rows, so an answer would depend on what was
//! cached and on what else is running. They, and its operations on large tensors, also spin while they wait for their
//! threads, which is ruinous on a busy machine. Here every sum has one fixed order, and waiting threads sleep.

mod attention;
mod cpu;
mod linear;
mod threads;
mod tile;

use candle_core::{Result, Tensor};

pub(crate) use attention::{Heads, KvPage, PAGE_TOKENS, Span};
pub(crate) use linear::Linear;

/// `residual + update * scale`.
pub(crate) fn add_scaled(residual: &Tensor, update: &Tensor, scale: f32) -> Result<Tensor> {
    zip_with(residual, update, |residual, update| {
        residual + update * scale
    })
}

/// `silu(gate) * up`, where these are the two halves of each row.
pub(crate) fn swiglu(gate_and_up: &Tensor) -> Result<Tensor> {
    let halves = gate_and_up.chunk(2, 1)?;
    zip_with(&halves[0], &halves[1], |gate, up| {
        let decay = exp_of_negative(-gate.abs());
        gate * up * if gate < 0.0 { decay } else { 1.0 } / (1.0 + decay)
    })
}

fn zip_with(left: &Tensor, right: &Tensor, combine: impl Fn(f32, f32) -> f32) -> Result<Tensor> {
    let mut combined = values(left)?;
    combined
        .iter_mut()
        .zip(&values(right)?)
        .for_each(|(left, &right)| *left = combine(*left, right));
    Tensor::from_vec(combined, left.shape(), left.device())
}

fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

/// `exp(x)` for `x <= 0`. Unlike `f32::exp` it vectorizes, and it gives 0 well before the slow subnormal numbers.
#[inline(always)]
fn exp_of_negative(x: f32) -> f32 {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let exponent = rounded - ROUNDER;
    let rest = x - exponent * LN_2.0 - exponent * LN_2.1;
    let mut series = 1.0 / 720.0;
    for coefficient in TAYLOR {
        series = series * rest + coefficient;
    }
    let power_of_two = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -60.0 {
        0.0
    } else {
        series * power_of_two
    }
}

/// Adding this rounds a small number to an integer, which then is in the low bits. `f32::round` does not vectorize.
const ROUNDER: f32 = (3 << 22) as f32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_and_ends_in_zero() {
        for x in (0..6000).map(|step| step as f32 / -100.0) {
            assert!(
                (exp_of_negative(x) / x.exp() - 1.0).abs() < 5e-7,
                "exp({x})"
            );
        }
        assert_eq!(
            [-61.0, -1e30, f32::NEG_INFINITY].map(exp_of_negative),
            [0.0; 3]
        );
    }
}
