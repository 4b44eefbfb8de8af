//! Just enough Markdown to know whether a marker is quoted: code spans and fences.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    /// If its backticks are not matched on this line, they open a fence with this indent.
    Span {
        ticks: usize,
        is_empty: bool,
        fence_indent: Option<usize>,
    },
    Fence {
        ticks: usize,
        indent: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Markdown {
    code: Option<Code>,
    /// The line's indent, while it has nothing else but the backticks being counted.
    indent: Option<usize>,
    ticks: usize,
}

impl Default for Markdown {
    fn default() -> Self {
        Self {
            code: None,
            indent: Some(0),
            ticks: 0,
        }
    }
}

impl Markdown {
    const FENCE_TICKS: usize = 3;
    /// As in CommonMark, backticks indented further than this are part of the code.
    const CLOSER_INDENT: usize = 3;

    /// Whether text with no backticks or line breaks would change nothing.
    #[inline]
    pub(super) fn is_steady(&self) -> bool {
        self.ticks == 0
            && self.indent.is_none()
            && !matches!(self.code, Some(Code::Span { is_empty: true, .. }))
    }

    /// The code that a marker here would be in.
    pub(super) fn code(mut self) -> Option<Code> {
        self.end_ticks();
        self.leave_indented_fence();
        self.code
    }

    /// Whether the line has only whitespace so far.
    pub(super) fn is_at_line_start(&self) -> bool {
        self.ticks == 0 && self.indent.is_some()
    }

    /// Meets the first text of a line, which ends a fence that is indented further.
    fn leave_indented_fence(&mut self) {
        if let (Some(Code::Fence { indent, .. }), Some(own)) = (self.code, self.indent)
            && own < indent
        {
            self.code = None;
        }
    }

    pub(super) fn read(&mut self, text: &str) {
        for byte in text.bytes() {
            if byte == b'`' {
                self.ticks += 1;
            } else if byte == b'\n' || !self.is_steady() {
                self.end_ticks();
                self.read_other(byte);
            }
        }
    }

    fn read_other(&mut self, byte: u8) {
        if !byte.is_ascii_whitespace() {
            self.leave_indented_fence();
        }
        match (&mut self.code, byte) {
            (
                Some(Code::Span {
                    ticks,
                    fence_indent,
                    ..
                }),
                b'\n',
            ) => {
                self.code = fence_indent.map(|indent| Code::Fence {
                    ticks: *ticks,
                    indent,
                });
            }
            (Some(Code::Span { is_empty, .. }), _) => *is_empty = false,
            _ => {}
        }
        self.indent = match byte {
            b'\n' => Some(0),
            b' ' => self.indent.map(|indent| indent + 1),
            b'\t' => self.indent.map(|indent| indent + 4),
            _ => None,
        };
    }

    fn end_ticks(&mut self) {
        let run = std::mem::take(&mut self.ticks);
        if run == 0 {
            return;
        }
        // Enough backticks close a fence wherever they stand. Fewer are text.
        if matches!(self.code, Some(Code::Fence { ticks, .. }) if run < ticks) {
            self.leave_indented_fence();
        }
        let line_indent = self.indent.take();
        self.code = match self.code {
            None => Some(Code::Span {
                ticks: run,
                is_empty: true,
                fence_indent: line_indent.filter(|_| run >= Self::FENCE_TICKS),
            }),
            Some(Code::Span { ticks, .. }) if run == ticks => None,
            Some(Code::Fence { ticks, indent })
                if run >= ticks
                    && line_indent.is_some_and(|own| own <= indent + Self::CLOSER_INDENT) =>
            {
                None
            }
            code => code,
        };
    }
}
