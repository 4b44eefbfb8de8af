//! A count of the decoder's steps, by which tests bound its work. Only builds with debug assertions keep it.

#[cfg(debug_assertions)]
thread_local! {
    static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Counts a look at the tape, or as many bytes of a scan.
#[inline(always)]
pub(crate) fn count(_steps: usize) {
    #[cfg(debug_assertions)]
    STEPS.set(STEPS.get().wrapping_add(_steps));
}

/// The steps that this thread has taken since it last asked.
#[cfg(debug_assertions)]
pub fn take() -> usize {
    STEPS.take()
}
