//! Reads a checkpoint's tensors into layers.

use std::path::PathBuf;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Result, Tensor, bail};

use crate::kernels::Linear;

/// The safetensors files of a checkpoint.
pub(crate) struct Weights(pub(crate) Vec<PathBuf>);

impl Weights {
    /// The weight of a normalization.
    pub(crate) fn norm(&self, module: &str, size: usize) -> Result<Tensor> {
        self.required(&format!("{module}.weight"), &[size])?
            .to_dtype(DType::F32)
    }

    /// One layer that does the work of several on the same input. Each is a module's name and its number of outputs.
    pub(crate) fn linear(
        &self,
        prefix: &str,
        modules: &[(&str, usize)],
        inputs: usize,
    ) -> Result<Linear> {
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for &(module, outputs) in modules {
            weights.push(self.required(&format!("{prefix}{module}.weight"), &[outputs, inputs])?);
            biases.extend(
                match self.optional(&format!("{prefix}{module}.bias"), &[outputs])? {
                    Some(bias) => bias.to_dtype(DType::F32)?.to_vec1()?,
                    None => vec![0.0; outputs],
                },
            );
        }
        let has_bias = biases.iter().any(|&bias| bias != 0.0);
        Linear::new(&Tensor::cat(&weights, 0)?, has_bias.then_some(biases))
    }

    fn required(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.optional(name, shape)?
            .ok_or_else(|| candle_core::Error::msg(format!("the tensor {name} is missing")))
    }

    fn optional(&self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        // Mapped anew for each tensor, since one lasting map would bring the whole checkpoint into memory.
        // SAFETY: nothing writes to a checkpoint while it is loaded, and the tensor is copied out of the map.
        let files = unsafe { MmapedSafetensors::multi(&self.0) }?;
        if files.get(name).is_err() {
            return Ok(None);
        }
        let tensor = files.load(name, &Device::Cpu)?;
        if !matches!(tensor.dtype(), DType::BF16 | DType::F16 | DType::F32) {
            bail!(
                "the tensor {name} is {:?}, not BF16, F16 or F32",
                tensor.dtype()
            );
        }
        if tensor.dims() != shape {
            bail!(
                "the tensor {name} has the shape {:?}, but config.json implies {shape:?}",
                tensor.dims()
            );
        }
        Ok(Some(tensor))
    }
}
