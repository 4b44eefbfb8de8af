//! What the decoder did to an output, which clients do not see.

use tokenweir_core::{DropReason, FinishReason, Mend, Status};

/// For a server's metrics and its log. Each list of counts has only the kinds that occurred.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The calls, by how they ended.
    pub calls: Vec<(Status, u64)>,
    /// The slips in arguments that were put right.
    pub mends: Vec<(Mend, u64)>,
    /// The bytes that reached no field.
    pub dropped_bytes: Vec<(DropReason, u64)>,
    /// How each call ended, in order, with the kinds of slip that were put right since the call before it.
    #[doc(hidden)]
    pub each_call: Vec<(Status, Vec<Mend>)>,
    /// Why the choice ended, unless it is open or broke off.
    #[doc(hidden)]
    pub finish: Option<FinishReason>,
}

pub(super) fn count<K: PartialEq>(counts: &mut Vec<(K, u64)>, kind: K, amount: u64) {
    match counts.iter_mut().find(|(counted, _)| *counted == kind) {
        Some((_, total)) => *total += amount,
        None => counts.push((kind, amount)),
    }
}
