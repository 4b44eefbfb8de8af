//! The text between two like things, such as two calls, and where in it the first ends and the second begins.
//!
//! ```text
//! <calls><call>ONE</call>, <call>TWO</call></calls>
//! └─ before ──┘   └─── joint ───┘   └─── after ───┘
//! ```
//!
//! The joint begins as `after` does, with the closer, and ends as `before` does, with the opener. What is left is the
//! separator. Where the two overlap there is none, and the cut could be at several places.

use std::ops::Range;

use super::markup::{Atom, AtomKind, Markup, common_prefix};

const MOST_SPLITS: usize = 4;

pub(super) struct Joint<'a> {
    /// All of the sample.
    pub(super) text: &'a str,
    pub(super) span: Range<usize>,
    pub(super) before_first: &'a str,
    pub(super) after_second: &'a str,
}

/// A joint's three parts.
pub(super) struct JointSplit<'a> {
    pub(super) closer: &'a str,
    pub(super) separator: &'a str,
    pub(super) opener: &'a str,
}

/// A place in the joint between two atoms.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Seam {
    /// How likely it is that one thing ends here and the next begins.
    likelihood: u8,
    at: usize,
}

impl<'a> Joint<'a> {
    /// The ways to cut it, the likeliest first.
    pub(super) fn splits(&self, markup: &Markup) -> Vec<JointSplit<'a>> {
        let joint = &self.text[self.span.clone()];
        let split = |closer_end: usize, opener_start: usize| JointSplit {
            closer: &joint[..closer_end],
            separator: &joint[closer_end..opener_start],
            opener: &joint[opener_start..],
        };
        let mut seams = self.seams(markup);

        // Unlike markers often begin or end alike, so both bounds are drawn back to a seam.
        let like_after = common_prefix(joint, self.after_second);
        let like_before = joint.len() - common_suffix(self.before_first, joint);
        let places = || seams.iter().map(|seam| seam.at);
        let closer_end = places().rfind(|&at| at <= like_after).unwrap_or(0);
        let opener_start = places()
            .find(|&at| at >= like_before)
            .unwrap_or(joint.len());
        if closer_end <= opener_start {
            return vec![split(closer_end, opener_start)];
        }

        seams.retain(|seam| (opener_start..=closer_end).contains(&seam.at));
        seams.sort();
        let likeliest = seams.iter().rev().take(MOST_SPLITS);
        likeliest.map(|seam| split(seam.at, seam.at)).collect()
    }

    fn seams(&self, markup: &Markup) -> Vec<Seam> {
        let atoms = markup.atoms(self.text);
        // Some formats begin every tag with one token, which then begins the sample too.
        let begins_tag = |atom: &Atom| atom.kind == AtomKind::Marker && atom.text == atoms[0].text;
        let pairs = atoms.iter().zip(atoms.iter().skip(1));
        pairs
            .filter(|(_, right)| (self.span.start..=self.span.end).contains(&right.start))
            .map(|(left, right)| Seam {
                likelihood: firmness(left) + firmness(right) + u8::from(begins_tag(right)),
                at: right.start - self.span.start,
            })
            .collect()
    }
}

/// How clearly an atom is set off from its neighbours.
fn firmness(atom: &Atom) -> u8 {
    match atom.kind {
        AtomKind::Marker | AtomKind::Hole => 2,
        AtomKind::Space if atom.text.contains('\n') => 2,
        AtomKind::Space => 1,
        AtomKind::Word | AtomKind::Sign => 0,
    }
}

/// The length in bytes of what two texts end with alike.
fn common_suffix(a: &str, b: &str) -> usize {
    let pairs = a.chars().rev().zip(b.chars().rev());
    let alike = pairs.take_while(|(a, b)| a == b);
    alike.map(|(c, _)| c.len_utf8()).sum()
}
