//! The instructions of each kind of CPU, chosen at run time so that a build needs no `target-cpu` flags.

use super::tile::{Lanes, SIDE};

/// Work to be compiled once for each kind of CPU.
pub(super) trait Kernel: Sized {
    /// Does the work. This and its loops must be `#[inline(always)]` to get the CPU's instructions.
    fn run_on(self, cpu: impl Cpu);

    /// Does the work with the best instructions that this CPU has.
    fn run(self) {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = x86::Avx512::detect() {
            return cpu.run(self);
        } else if let Some(cpu) = x86::Avx2::detect() {
            return cpu.run(self);
        }
        self.run_on(Portable);
    }
}

/// A set of instructions. A value is proof that this CPU has them.
pub(super) trait Cpu: Copy {
    /// Whether eight rows of sums fit the registers.
    const HAS_WIDE_REGISTERS: bool = false;

    /// `input * weights + sums`.
    fn multiply_add(self, input: f32, weights: Lanes, sums: Lanes) -> Lanes;

    /// `levels * scales`.
    fn dequantize(self, levels: [i8; SIDE], scales: Lanes) -> Lanes;
}

/// Put in a loop over [`Lanes`], this has the compiler vectorize along the lanes. Left alone it would rather vectorize
/// across the loop's rounds, with gathers that are many times slower.
#[inline(always)]
pub(super) fn vectorize_along_lanes() {
    std::hint::black_box(());
}

/// Asks for the memory a few tiles on. The CPU's own prefetching stops at every page, and leaves decoding waiting.
#[inline(always)]
pub(super) fn prefetch_after<T>(_current: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it accepts any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(_current).wrapping_byte_add(4096).cast());
    }
}

/// Plain Rust, for the compiler to vectorize.
#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Cpu for Portable {
    #[inline(always)]
    fn multiply_add(self, input: f32, weights: Lanes, mut sums: Lanes) -> Lanes {
        for lane in 0..SIDE {
            // Where it is not an instruction, `mul_add` is a slow library call.
            sums[lane] = if cfg!(target_arch = "aarch64") {
                input.mul_add(weights[lane], sums[lane])
            } else {
                input * weights[lane] + sums[lane]
            };
        }
        sums
    }

    #[inline(always)]
    fn dequantize(self, levels: [i8; SIDE], mut scales: Lanes) -> Lanes {
        for lane in 0..SIDE {
            scales[lane] *= f32::from(levels[lane]);
        }
        scales
    }
}

// SAFETY, for all of this module: `Avx512` and `Avx2` are made only where their features were detected, and each
// `transmute` is between plain numbers of the same total size.
#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Cpu, Kernel, Lanes, SIDE};

    #[derive(Clone, Copy)]
    pub(crate) struct Avx512(());

    impl Avx512 {
        pub(crate) fn detect() -> Option<Self> {
            is_x86_feature_detected!("avx512f").then_some(Self(()))
        }

        pub(super) fn run(self, kernel: impl Kernel) {
            #[target_feature(enable = "avx512f")]
            fn run(cpu: Avx512, kernel: impl Kernel) {
                kernel.run_on(cpu);
            }
            unsafe { run(self, kernel) }
        }
    }

    impl Cpu for Avx512 {
        const HAS_WIDE_REGISTERS: bool = true;

        #[inline(always)]
        fn multiply_add(self, input: f32, weights: Lanes, sums: Lanes) -> Lanes {
            unsafe {
                let [weights, mut sums] =
                    transmute::<[Lanes; 2], [[__m512; 2]; 2]>([weights, sums]);
                for part in 0..2 {
                    sums[part] = _mm512_fmadd_ps(_mm512_set1_ps(input), weights[part], sums[part]);
                }
                transmute::<[__m512; 2], Lanes>(sums)
            }
        }

        #[inline(always)]
        fn dequantize(self, levels: [i8; SIDE], scales: Lanes) -> Lanes {
            unsafe {
                let levels = transmute::<[i8; SIDE], [__m128i; 2]>(levels);
                let mut weights = transmute::<Lanes, [__m512; 2]>(scales);
                for part in 0..2 {
                    let levels = _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(levels[part]));
                    weights[part] = _mm512_mul_ps(weights[part], levels);
                }
                transmute::<[__m512; 2], Lanes>(weights)
            }
        }
    }

    #[derive(Clone, Copy)]
    pub(crate) struct Avx2(());

    impl Avx2 {
        pub(crate) fn detect() -> Option<Self> {
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"))
                .then_some(Self(()))
        }

        pub(super) fn run(self, kernel: impl Kernel) {
            #[target_feature(enable = "avx2,fma")]
            fn run(cpu: Avx2, kernel: impl Kernel) {
                kernel.run_on(cpu);
            }
            unsafe { run(self, kernel) }
        }
    }

    impl Cpu for Avx2 {
        #[inline(always)]
        fn multiply_add(self, input: f32, weights: Lanes, sums: Lanes) -> Lanes {
            unsafe {
                let [weights, mut sums] =
                    transmute::<[Lanes; 2], [[__m256; 4]; 2]>([weights, sums]);
                for part in 0..4 {
                    sums[part] = _mm256_fmadd_ps(_mm256_set1_ps(input), weights[part], sums[part]);
                }
                transmute::<[__m256; 4], Lanes>(sums)
            }
        }

        #[inline(always)]
        fn dequantize(self, levels: [i8; SIDE], scales: Lanes) -> Lanes {
            unsafe {
                let levels = transmute::<[i8; SIDE], [i64; 4]>(levels);
                let mut weights = transmute::<Lanes, [__m256; 4]>(scales);
                for part in 0..4 {
                    let levels =
                        _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(levels[part])));
                    weights[part] = _mm256_mul_ps(weights[part], levels);
                }
                transmute::<[__m256; 4], Lanes>(weights)
            }
        }
    }
}
