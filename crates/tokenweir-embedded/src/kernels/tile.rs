//! The one inner loop: rows of 32 numbers times a tile of 32 by 32.

use std::ops::{Deref, DerefMut};

use super::cpu::{Cpu, vectorize_along_lanes};

/// The side of a tile. Matrices are padded with zeros to a multiple of it.
pub(super) const SIDE: usize = 32;

/// One row of a tile.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(64))]
pub(super) struct Lanes([f32; SIDE]);

pub(super) type Tile = [Lanes; SIDE];

pub(super) const ZERO_TILE: Tile = [Lanes([0.0; SIDE]); SIDE];

impl Deref for Lanes {
    type Target = [f32; SIDE];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Lanes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// A matrix cut into bands of [`SIDE`] columns, each band stored row after row.
pub(super) struct Bands {
    pub(super) rows: usize,
    pub(super) lanes: Vec<Lanes>,
}

impl Bands {
    pub(super) fn zeros(rows: usize, columns: usize) -> Self {
        Self {
            rows,
            lanes: vec![Lanes::default(); rows * columns.div_ceil(SIDE)],
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[Lanes]> {
        self.lanes.chunks_exact(self.rows)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut [Lanes]> {
        self.lanes.chunks_exact_mut(self.rows)
    }

    pub(super) fn write_row(&mut self, row: usize, values: &[f32]) {
        for (band, values) in self.iter_mut().zip(values.chunks(SIDE)) {
            band[row][..values.len()].copy_from_slice(values);
        }
    }

    pub(super) fn read_row(&self, row: usize, values: &mut [f32]) {
        for (band, values) in self.iter().zip(values.chunks_mut(SIDE)) {
            values.copy_from_slice(&band[row][..values.len()]);
        }
    }
}

/// Whatever can give the rows of a tile.
pub(super) trait TileRows {
    fn row(&self, cpu: impl Cpu, index: usize) -> Lanes;
}

impl TileRows for Tile {
    #[inline(always)]
    fn row(&self, _: impl Cpu, index: usize) -> Lanes {
        self[index]
    }
}

/// `sums += inputs × tile`. Each sum takes its terms in order, so a row's result does not depend on the other rows.
#[inline(always)]
pub(super) fn accumulate<C: Cpu>(
    cpu: C,
    sums: &mut [Lanes],
    inputs: &[Lanes],
    tile: &impl TileRows,
) {
    let mut rest = (sums, inputs);
    if C::HAS_WIDE_REGISTERS {
        rest = accumulate_in_groups::<8>(cpu, rest.0, rest.1, tile);
        rest = accumulate_in_groups::<4>(cpu, rest.0, rest.1, tile);
    }
    rest = accumulate_in_groups::<2>(cpu, rest.0, rest.1, tile);
    accumulate_in_groups::<1>(cpu, rest.0, rest.1, tile);
}

/// Works on `ROWS` rows at a time, whose sums stay in registers. Returns the rows left over.
#[inline(always)]
fn accumulate_in_groups<'a, const ROWS: usize>(
    cpu: impl Cpu,
    sums: &'a mut [Lanes],
    inputs: &'a [Lanes],
    tile: &impl TileRows,
) -> (&'a mut [Lanes], &'a [Lanes]) {
    let (sums, other_sums) = sums.as_chunks_mut::<ROWS>();
    let (inputs, other_inputs) = inputs.as_chunks::<ROWS>();
    for (sums, inputs) in sums.iter_mut().zip(inputs) {
        vectorize_along_lanes();
        let mut registers = *sums;
        for term in 0..SIDE {
            let weights = tile.row(cpu, term);
            for (sums, inputs) in registers.iter_mut().zip(inputs) {
                *sums = cpu.multiply_add(inputs[term], weights, *sums);
            }
        }
        *sums = registers;
    }
    (other_sums, other_inputs)
}

#[cfg(test)]
mod tests {
    use std::array;

    use super::*;
    use crate::kernels::cpu;

    /// Small integers, so that every way to add them up is exact.
    fn lanes(seed: usize) -> Lanes {
        Lanes(array::from_fn(|lane| {
            ((seed * 31 + lane * lane * 7) % 19) as f32 - 9.0
        }))
    }

    fn check(cpu: impl Cpu) {
        let tile: Tile = array::from_fn(lanes);
        let levels = array::from_fn(|lane| (lane as i8 - 16) * 7);
        let weights = array::from_fn(|lane| f32::from(levels[lane]) * tile[0][lane]);
        assert_eq!(cpu.dequantize(levels, tile[0]).0, weights);
        for rows in 1..=17 {
            let inputs: Vec<_> = (100..100 + rows).map(lanes).collect();
            let mut sums = vec![Lanes([1.0; SIDE]); rows];
            accumulate(cpu, &mut sums, &inputs, &tile);
            for (sums, inputs) in sums.iter().zip(&inputs) {
                let product = |lane: usize| {
                    (0..SIDE)
                        .map(|term| inputs[term] * tile[term][lane])
                        .sum::<f32>()
                };
                assert_eq!(sums.0, array::from_fn(|lane| 1.0 + product(lane)));
            }
        }
    }

    #[test]
    fn every_kind_of_cpu_multiplies_any_number_of_rows() {
        check(cpu::Portable);
        #[cfg(target_arch = "x86_64")]
        {
            cpu::x86::Avx2::detect().into_iter().for_each(check);
            cpu::x86::Avx512::detect().into_iter().for_each(check);
        }
    }
}
