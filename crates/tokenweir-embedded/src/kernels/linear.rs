//! A linear layer with 8-bit weights and exact inputs.

use candle_core::{DType, Device, Result, Tensor};

use super::cpu::{Cpu, Kernel, prefetch_after, vectorize_along_lanes};
use super::tile::{Bands, Lanes, SIDE, TileRows, ZERO_TILE, accumulate};
use super::{ROUNDER, threads, values};

/// `input × weightᵀ + bias`.
pub(crate) struct Linear {
    inputs: usize,
    outputs: usize,
    /// For each band of outputs, the tiles that span the inputs.
    panels: Vec<Vec<QuantizedTile>>,
    bias: Option<Vec<f32>>,
}

impl Linear {
    /// Quantizes `weight`, which has a row for each output.
    pub(crate) fn new(weight: &Tensor, bias: Option<Vec<f32>>) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        let panel = |first: usize| {
            let rows = weight
                .narrow(0, first, SIDE.min(outputs - first))?
                .to_dtype(DType::F32)?
                .to_vec2()?;
            Ok((0..inputs)
                .step_by(SIDE)
                .map(|start| QuantizedTile::new(&rows, start))
                .collect())
        };
        let mut panels: Vec<_> = (0..outputs.div_ceil(SIDE))
            .map(|_| Ok(Vec::new()))
            .collect();
        threads::for_each(panels.iter_mut().enumerate(), |(index, slot)| {
            *slot = panel(index * SIDE)
        });
        let panels = panels.into_iter().collect::<Result<_>>()?;
        Ok(Self {
            inputs,
            outputs,
            panels,
            bias,
        })
    }

    pub(crate) fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let rows = input.dim(0)?;
        let mut inputs = Bands::zeros(rows, self.inputs);
        for (row, values) in values(input)?.chunks_exact(self.inputs).enumerate() {
            inputs.write_row(row, values);
        }
        let mut sums = Bands::zeros(rows, self.outputs);
        let bands = sums.lanes.chunks_exact_mut(rows).zip(&self.panels);
        threads::for_each(bands, |(sums, panel)| {
            PanelProduct {
                sums,
                inputs: &inputs,
                panel,
            }
            .run()
        });

        let mut output = vec![0.0; rows * self.outputs];
        for (row, values) in output.chunks_exact_mut(self.outputs).enumerate() {
            sums.read_row(row, values);
            if let Some(bias) = &self.bias {
                values
                    .iter_mut()
                    .zip(bias)
                    .for_each(|(value, bias)| *value += bias);
            }
        }
        Tensor::from_vec(output, (rows, self.outputs), &Device::Cpu)
    }

    /// The weight's rows for these ids, which makes the layer an embedding too.
    pub(crate) fn embed(&self, ids: &[u32], scale: f32) -> Result<Tensor> {
        let row = |&id: &u32| {
            let (panel, lane) = (&self.panels[id as usize / SIDE], id as usize % SIDE);
            (0..self.inputs)
                .map(move |input| panel[input / SIDE].weight(input % SIDE, lane) * scale)
        };
        Tensor::from_vec(
            ids.iter().flat_map(row).collect(),
            (ids.len(), self.inputs),
            &Device::Cpu,
        )
    }
}

/// A row for each input and a lane for each output. As in `q8_0`, 32 weights of one output share a scale.
#[derive(Default)]
struct QuantizedTile {
    scales: Lanes,
    levels: [[i8; SIDE]; SIDE],
}

impl QuantizedTile {
    /// The tile of these outputs' weights that begins at the input `start`.
    fn new(outputs: &[Vec<f32>], start: usize) -> Self {
        let mut tile = Self::default();
        for (lane, weights) in outputs.iter().enumerate() {
            let weights = &weights[start..weights.len().min(start + SIDE)];
            // The bits of magnitudes sort as they do, and unlike floats their maximum vectorizes.
            let largest = weights
                .iter()
                .fold(0, |largest, weight| weight.abs().to_bits().max(largest));
            tile.scales[lane] = f32::from_bits(largest) / f32::from(i8::MAX);
            let inverse = tile.scales[lane].max(f32::MIN_POSITIVE).recip();
            for (levels, weight) in tile.levels.iter_mut().zip(weights) {
                levels[lane] = (weight * inverse + ROUNDER).to_bits() as i8;
            }
        }
        tile
    }

    fn weight(&self, input: usize, lane: usize) -> f32 {
        f32::from(self.levels[input][lane]) * self.scales[lane]
    }
}

impl TileRows for QuantizedTile {
    #[inline(always)]
    fn row(&self, cpu: impl Cpu, input: usize) -> Lanes {
        prefetch_after(&self.levels[input]);
        cpu.dequantize(self.levels[input], self.scales)
    }
}

/// One band of a layer's output, for all rows.
struct PanelProduct<'a> {
    sums: &'a mut [Lanes],
    inputs: &'a Bands,
    panel: &'a [QuantizedTile],
}

impl Kernel for PanelProduct<'_> {
    #[inline(always)]
    fn run_on(self, cpu: impl Cpu) {
        let mut expanded = ZERO_TILE;
        for (tile, inputs) in self.panel.iter().zip(self.inputs.iter()) {
            // Expanding a tile first pays when many rows use it. The arithmetic is the same either way.
            if inputs.len() <= 2 {
                accumulate(cpu, self.sums, inputs, tile);
            } else {
                for (input, weights) in expanded.iter_mut().enumerate() {
                    vectorize_along_lanes();
                    *weights = tile.row(cpu, input);
                }
                accumulate(cpu, self.sums, inputs, &expanded);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_is_off_by_at_most_half_a_level_of_its_own_block() -> Result<()> {
        // A loud block, a silent one, and a quiet one that is cut short.
        let loudness = |index: usize| [100.0, 0.0, 0.01][index % 70 / SIDE];
        let weights: Vec<f32> = (0..35 * 70)
            .map(|index| (index as f32).sin() * loudness(index))
            .collect();
        let layer = Linear::new(&Tensor::from_slice(&weights, (35, 70), &Device::Cpu)?, None)?;
        let stored = values(&layer.embed(&Vec::from_iter(0..35), 1.0)?)?;
        for (index, weight) in weights.iter().enumerate() {
            assert!(
                (stored[index] - weight).abs() <= loudness(index) / 253.0,
                "weight {index}"
            );
        }
        Ok(())
    }
}
