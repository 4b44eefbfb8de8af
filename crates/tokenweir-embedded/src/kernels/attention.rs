//! Causal grouped-query attention over pages of keys and values.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use super::cpu::{Cpu, Kernel, vectorize_along_lanes};
use super::tile::{Bands, Lanes, SIDE, Tile, ZERO_TILE, accumulate};
use super::{exp_of_negative, threads, values};

/// The tokens in a page.
pub(crate) const PAGE_TOKENS: usize = SIDE;

/// The tokens that one task attends for: enough to reuse each tile, and few enough for the scores to stay in cache.
const TASK_TOKENS: usize = 8;

/// The keys and values of [`PAGE_TOKENS`] tokens, in all layers. It takes no memory until it is written.
///
/// A key tile has a lane for each token and a value tile a row, so that attention is two plain tile products.
#[derive(Clone, Default)]
pub(crate) struct KvPage(Vec<Tile>);

impl KvPage {
    /// Forgets the contents, and keeps the memory.
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

/// Consecutive tokens of one sequence. The rows of a batch are the tokens of its spans, in order.
pub(crate) struct Span<'a> {
    pub(crate) positions: Range<usize>,
    /// The sequence's pages, as far as the last position.
    pub(crate) pages: &'a [usize],
}

/// The shape of a model's attention.
#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub(crate) layers: usize,
    pub(crate) query: usize,
    pub(crate) key_value: usize,
    pub(crate) size: usize,
    pub(crate) score_scale: f32,
}

impl Heads {
    /// Writes the batch's keys and values to their pages.
    pub(crate) fn store(
        &self,
        layer: usize,
        key: &Tensor,
        value: &Tensor,
        spans: &[Span],
        pages: &mut [KvPage],
    ) -> Result<()> {
        let (key, value) = (values(key)?, values(value)?);
        let mut vectors = key
            .chunks_exact(self.size)
            .zip(value.chunks_exact(self.size));
        for span in spans {
            for position in span.positions.clone() {
                let (KvPage(tiles), token) =
                    (&mut pages[span.pages[position / SIDE]], position % SIDE);
                tiles.resize(self.tiles(self.layers, 0).start, ZERO_TILE);
                for (head, (key, value)) in vectors.by_ref().take(self.key_value).enumerate() {
                    let (key_tiles, value_tiles) =
                        tiles[self.tiles(layer, head)].split_at_mut(self.bands());
                    for index in 0..self.size {
                        key_tiles[index / SIDE][index % SIDE][token] = key[index];
                        value_tiles[index / SIDE][token][index % SIDE] = value[index];
                    }
                }
            }
        }
        Ok(())
    }

    /// Attends from each row of the batch to its sequence's stored tokens, up to itself.
    pub(crate) fn attend(
        &self,
        layer: usize,
        query: &Tensor,
        spans: &[Span],
        pages: &[KvPage],
    ) -> Result<Tensor> {
        let query = values(query)?;
        let mut tasks = self.tasks(spans);
        threads::for_each(tasks.iter_mut(), |task| {
            Attend {
                heads: self,
                layer,
                query: &query,
                pages,
                task,
            }
            .run()
        });

        let mut output = vec![0.0; query.len()];
        for task in &tasks {
            for row in 0..task.output.rows {
                task.output
                    .read_row(row, &mut output[task.place(self, row)]);
            }
        }
        let width = self.query * self.size;
        Tensor::from_vec(output, (query.len() / width, width), &Device::Cpu)
    }

    fn tasks<'a>(&self, spans: &[Span<'a>]) -> Vec<Task<'a>> {
        let mut tasks = Vec::new();
        let mut first_token = 0;
        for span in spans {
            for first_position in span.positions.clone().step_by(TASK_TOKENS) {
                let tokens = TASK_TOKENS.min(span.positions.end - first_position);
                tasks.extend((0..self.key_value).map(|head| Task {
                    head,
                    first_token,
                    first_position,
                    pages: &span.pages[..(first_position + tokens).div_ceil(SIDE)],
                    output: Bands::zeros(tokens * self.group(), self.size),
                }));
                first_token += tokens;
            }
        }
        tasks
    }

    /// Where a page has a head's key tiles, and after them its value tiles.
    fn tiles(&self, layer: usize, head: usize) -> Range<usize> {
        let start = (layer * self.key_value + head) * 2 * self.bands();
        start..start + 2 * self.bands()
    }

    fn bands(&self) -> usize {
        self.size.div_ceil(SIDE)
    }

    /// The query heads that share a key-value head.
    fn group(&self) -> usize {
        self.query / self.key_value
    }
}

/// One key-value head and a few tokens. It has a row for each token and each query head of the group.
struct Task<'a> {
    head: usize,
    /// The first token's row in the batch.
    first_token: usize,
    first_position: usize,
    pages: &'a [usize],
    output: Bands,
}

impl Task<'_> {
    /// Where a row is in the batch's queries, and in its output.
    fn place(&self, heads: &Heads, row: usize) -> Range<usize> {
        let token = self.first_token + row / heads.group();
        let head = self.head * heads.group() + row % heads.group();
        let start = (token * heads.query + head) * heads.size;
        start..start + heads.size
    }
}

struct Attend<'a, 'task> {
    heads: &'a Heads,
    layer: usize,
    query: &'a [f32],
    pages: &'a [KvPage],
    task: &'a mut Task<'task>,
}

impl Kernel for Attend<'_, '_> {
    #[inline(always)]
    fn run_on(self, cpu: impl Cpu) {
        let Self {
            heads,
            layer,
            query,
            pages,
            task,
        } = self;
        let rows = task.output.rows;
        let tiles =
            |page: usize| pages[page].0[heads.tiles(layer, task.head)].split_at(heads.bands());

        let mut queries = Bands::zeros(rows, heads.size);
        for row in 0..rows {
            queries.write_row(row, &query[task.place(heads, row)]);
        }
        let mut scores = Bands::zeros(rows, task.pages.len() * SIDE);
        for (&page, scores) in task.pages.iter().zip(scores.iter_mut()) {
            for (keys, queries) in tiles(page).0.iter().zip(queries.iter()) {
                accumulate(cpu, scores, queries, keys);
            }
        }
        for row in 0..rows {
            hide_from(
                &mut scores,
                row,
                task.first_position + row / heads.group() + 1,
            );
        }
        let totals = exponentiate(&mut scores, heads.score_scale);
        for (&page, weights) in task.pages.iter().zip(scores.iter()) {
            for (values, output) in tiles(page).1.iter().zip(task.output.iter_mut()) {
                accumulate(cpu, output, weights, values);
            }
        }
        for band in task.output.iter_mut() {
            for (output, total) in band.iter_mut().zip(&totals) {
                output.iter_mut().for_each(|output| *output /= total);
            }
        }
    }
}

/// Gives the positions from `first` on a weight of exactly 0, so whatever a page has there changes no sum.
fn hide_from(scores: &mut Bands, row: usize, first: usize) {
    for (page, scores) in scores.iter_mut().enumerate().skip(first / SIDE) {
        scores[row][first.saturating_sub(page * SIDE)..].fill(f32::NEG_INFINITY);
    }
}

/// Turns scores into the numerators of a softmax, and returns each row's denominator.
#[inline(always)]
fn exponentiate(scores: &mut Bands, scale: f32) -> Vec<f32> {
    let mut peaks = scores.lanes[..scores.rows].to_vec();
    for band in scores.iter() {
        for (peaks, &scores) in peaks.iter_mut().zip(band) {
            vectorize_along_lanes();
            for lane in 0..SIDE {
                peaks[lane] = peaks[lane].max(scores[lane]);
            }
        }
    }
    let peaks: Vec<f32> = peaks
        .iter()
        .map(|peaks| peaks.iter().copied().fold(f32::MIN, f32::max))
        .collect();
    let mut totals = vec![Lanes::default(); scores.rows];
    for band in scores.iter_mut() {
        for ((scores, totals), &peak) in band.iter_mut().zip(&mut totals).zip(&peaks) {
            vectorize_along_lanes();
            exponentiate_lanes(scores, totals, peak, scale);
        }
    }
    totals.iter().map(|totals| totals.iter().sum()).collect()
}

#[inline(always)]
fn exponentiate_lanes(scores: &mut Lanes, totals: &mut Lanes, peak: f32, scale: f32) {
    for lane in 0..SIDE {
        scores[lane] = exp_of_negative((scores[lane] - peak) * scale);
        totals[lane] += scores[lane];
    }
}
