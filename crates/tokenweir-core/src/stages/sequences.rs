//! Finding any of a few sequences in a stream of bytes, by Aho and Corasick's trie.
//!
//! Every request builds one, and needs to know how much of a sequence is under way. The `aho-corasick` crate takes
//! several times as long to build as a short call takes to decode, and does not tell.

use std::collections::VecDeque;

use crate::format::syntax::ByteSet;

/// A place in the search. The default has matched nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SequenceProgress(usize);

#[derive(Debug)]
pub(super) struct Sequences {
    /// One for each prefix of a sequence. The first is the empty one, whose index also stands for none.
    nodes: Vec<TrieNode>,
    first_bytes: ByteSet,
}

#[derive(Clone, Copy, Debug, Default)]
struct TrieNode {
    last_byte: u8,
    len: usize,
    first_child: usize,
    next_sibling: usize,
    /// The longest end of this prefix that is a prefix too.
    fallback: usize,
    /// The index of the longest sequence that it ends in.
    found: Option<usize>,
}

impl Sequences {
    pub(super) fn new(sequences: &[String]) -> Self {
        let mut trie = Self {
            nodes: vec![TrieNode::default()],
            first_bytes: ByteSet::of_first(sequences),
        };
        for (index, sequence) in sequences
            .iter()
            .enumerate()
            .filter(|(_, sequence)| !sequence.is_empty())
        {
            let end = sequence.bytes().fold(0, |node, byte| {
                trie.child(node, byte)
                    .unwrap_or_else(|| trie.grow(node, byte))
            });
            trie.nodes[end].found = Some(index);
        }
        // A fallback is shorter than its node, so going by length finds each before it is needed.
        let mut parents: VecDeque<_> = trie.children(0).collect();
        while let Some(parent) = parents.pop_front() {
            let mut child = trie.nodes[parent].first_child;
            while child != 0 {
                let node = trie.nodes[child];
                let fallback = trie.next(trie.nodes[parent].fallback, node.last_byte);
                trie.nodes[child] = TrieNode {
                    fallback,
                    found: node.found.or(trie.nodes[fallback].found),
                    ..node
                };
                parents.push_back(child);
                child = node.next_sibling;
            }
        }
        trie
    }

    /// Reads `text`, or as much of it as completes a sequence, and says how many bytes that was.
    #[inline]
    pub(super) fn advance(&self, progress: &mut SequenceProgress, text: &str) -> usize {
        for (len, byte) in (1..).zip(text.bytes()) {
            if progress.0 != 0 || self.first_bytes.has(byte) {
                progress.0 = self.next(progress.0, byte);
                if self.found(*progress).is_some() {
                    return len;
                }
            }
        }
        text.len()
    }

    /// The index of the longest sequence that has just been completed.
    #[inline]
    pub(super) fn found(&self, progress: SequenceProgress) -> Option<usize> {
        self.nodes[progress.0].found
    }

    /// How many of the last bytes could be the start of a sequence.
    pub(super) fn under_way(&self, progress: SequenceProgress) -> usize {
        self.nodes[progress.0].len
    }

    fn next(&self, mut node: usize, byte: u8) -> usize {
        loop {
            match self.child(node, byte) {
                None if node != 0 => node = self.nodes[node].fallback,
                child => return child.unwrap_or(0),
            }
        }
    }

    fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let linked = |node| Some(node).filter(|&node| node != 0);
        std::iter::successors(linked(self.nodes[node].first_child), move |&child| {
            linked(self.nodes[child].next_sibling)
        })
    }

    fn child(&self, node: usize, byte: u8) -> Option<usize> {
        self.children(node)
            .find(|&child| self.nodes[child].last_byte == byte)
    }

    fn grow(&mut self, parent: usize, last_byte: u8) -> usize {
        let child = self.nodes.len();
        let next_sibling = std::mem::replace(&mut self.nodes[parent].first_child, child);
        self.nodes.push(TrieNode {
            last_byte,
            len: self.nodes[parent].len + 1,
            next_sibling,
            ..TrieNode::default()
        });
        child
    }
}
