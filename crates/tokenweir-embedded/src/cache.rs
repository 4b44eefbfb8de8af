//! The KV cache: a fixed number of pages, which form a tree of the token sequences seen.
//!
//! Sequences that begin alike share pages. A page that nobody holds keeps its contents until its memory is needed.

use crate::kernels::{KvPage, PAGE_TOKENS};

/// The pages that one sequence holds, from its first token on.
#[derive(Default)]
pub(crate) struct PageLease {
    pages: Vec<usize>,
    tokens: usize,
    /// It shares pages only with the sequences of the same salt.
    salt: Option<u64>,
}

impl PageLease {
    pub(crate) fn new(salt: Option<u64>) -> Self {
        Self {
            salt,
            ..Self::default()
        }
    }

    pub(crate) fn pages(&self) -> &[usize] {
        &self.pages
    }

    /// How many tokens have their keys and values in the pages.
    pub(crate) fn tokens(&self) -> usize {
        self.tokens
    }

    /// What comes before its page of this index.
    fn parent(&self, index: usize) -> Parent {
        self.pages[..index]
            .last()
            .map_or(Parent::Root(self.salt), |&page| Parent::Page(page))
    }

    /// How many more pages it takes to hold so many tokens.
    pub(crate) fn shortfall(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS) - self.pages.len()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Parent {
    /// The start of the sequences with this salt.
    Root(Option<u64>),
    /// The page of the tokens just before, which is full.
    Page(usize),
}

/// What is known of the page with the same index.
#[derive(Clone, Default)]
struct PrefixNode {
    /// `None` while the page is empty.
    parent: Option<Parent>,
    tokens: Vec<u32>,
    holders: usize,
    /// A page is always let go before its parent, so the one let go longest ago has no children.
    released_at: u64,
}

pub(crate) struct Cache {
    nodes: Vec<PrefixNode>,
    pages: Vec<KvPage>,
    clock: u64,
}

impl Cache {
    pub(crate) fn new(tokens: usize) -> Self {
        let pages = tokens.div_ceil(PAGE_TOKENS);
        Self {
            nodes: vec![PrefixNode::default(); pages],
            pages: vec![KvPage::default(); pages],
            clock: 0,
        }
    }

    pub(crate) fn pages_mut(&mut self) -> &mut [KvPage] {
        &mut self.pages
    }

    /// The pages that nobody holds. Callers see to it that there is one whenever a lease grows.
    pub(crate) fn free_pages(&self) -> usize {
        self.nodes.iter().filter(|node| node.holders == 0).count()
    }

    /// Extends a lease over the full pages that are cached for `tokens`.
    pub(crate) fn share_pages(&mut self, lease: &mut PageLease, tokens: &[u32]) {
        while let Some((page, PAGE_TOKENS)) = self.best_continuation(lease, tokens) {
            self.hold(lease, page);
            lease.tokens += PAGE_TOKENS;
        }
    }

    /// Extends a lease over all that is cached for `tokens`, which may end within a page.
    pub(crate) fn share_tokens(&mut self, lease: &mut PageLease, tokens: &[u32]) {
        self.share_pages(lease, tokens);
        let Some((source, matched)) = self.best_continuation(lease, tokens) else {
            return;
        };
        // The sequence will write to this page, so it needs a copy unless nothing is lost by taking the page itself.
        let is_spare =
            self.nodes[source].holders == 0 && self.nodes[source].tokens.len() == matched;
        let page = if is_spare {
            source
        } else {
            self.stalest_page()
        };
        if page != source {
            self.pages[page] = self.pages[source].clone();
        }
        let tokens = tokens[lease.tokens..][..matched].to_vec();
        self.nodes[page] = PrefixNode {
            parent: Some(lease.parent(lease.pages.len())),
            tokens,
            ..PrefixNode::default()
        };
        self.hold(lease, page);
        lease.tokens += matched;
    }

    /// Adds empty pages to a lease until it has room for so many tokens.
    pub(crate) fn reserve(&mut self, lease: &mut PageLease, tokens: usize) {
        for _ in 0..lease.shortfall(tokens) {
            let page = self.stalest_page();
            self.nodes[page] = PrefixNode::default();
            self.pages[page].clear();
            self.hold(lease, page);
        }
    }

    /// Records that the lease's pages now have the keys and values of `tokens`.
    pub(crate) fn commit(&mut self, lease: &mut PageLease, tokens: &[u32]) {
        for (index, tokens) in tokens
            .chunks(PAGE_TOKENS)
            .enumerate()
            .skip(lease.tokens / PAGE_TOKENS)
        {
            let (page, parent) = (lease.pages[index], Some(lease.parent(index)));
            let is_twin = |node: &PrefixNode| {
                tokens.len() == PAGE_TOKENS && node.parent == parent && node.tokens == tokens
            };
            // Equal full pages are merged, or a search could follow the one with fewer descendants.
            if let Some(twin) = self.nodes.iter().position(is_twin) {
                self.nodes[page] = PrefixNode::default();
                self.nodes[twin].holders += 1;
                lease.pages[index] = twin;
            } else {
                self.nodes[page].parent = parent;
                tokens.clone_into(&mut self.nodes[page].tokens);
            }
        }
        lease.tokens = tokens.len();
    }

    /// Empties a lease. Its tokens stay cached.
    pub(crate) fn release(&mut self, lease: &mut PageLease) {
        for page in std::mem::replace(lease, PageLease::new(lease.salt))
            .pages
            .into_iter()
            .rev()
        {
            self.clock += 1;
            self.nodes[page].holders -= 1;
            self.nodes[page].released_at = self.clock;
        }
    }

    /// The page after the lease's last that goes furthest into the rest of `tokens`, and how far.
    fn best_continuation(&self, lease: &PageLease, tokens: &[u32]) -> Option<(usize, usize)> {
        if !lease.tokens.is_multiple_of(PAGE_TOKENS) {
            return None;
        }
        let (parent, rest) = (
            Some(lease.parent(lease.pages.len())),
            &tokens[lease.tokens..],
        );
        let children = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| node.parent == parent);
        children
            .map(|(page, node)| {
                (
                    page,
                    node.tokens
                        .iter()
                        .zip(rest)
                        .take_while(|(a, b)| a == b)
                        .count(),
                )
            })
            .filter(|&(_, matched)| matched > 0)
            .max_by_key(|&(_, matched)| matched)
    }

    fn stalest_page(&self) -> usize {
        let free = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| node.holders == 0);
        free.min_by_key(|(_, node)| node.released_at)
            .expect("the scheduler keeps enough pages free")
            .0
    }

    fn hold(&mut self, lease: &mut PageLease, page: usize) {
        self.nodes[page].holders += 1;
        lease.pages.push(page);
    }
}
