//! An answer with its spans marked, for people to read.

use std::io::{self, Write};

use console::{Term, style};

use super::live::{Cell, Look, Screen};
use crate::cli::printable;
use crate::proto::{Coverage, Report, Span};

/// On a colour terminal, text shows as it arrives and is redrawn until it settles. Elsewhere each
/// sentence is printed once it has settled, with its spans in `[[` and `]]`.
pub struct Marked {
    answer: String,
    /// The settled spans, then the provisional ones.
    spans: Vec<Span>,
    settled_bytes: usize,
    /// The answer up to here is printed for good.
    printed_bytes: usize,
    screen: Option<Screen>,
}

impl Marked {
    pub fn new() -> Self {
        let terminal = Term::buffered_stdout();
        let is_live = terminal.is_term() && console::colors_enabled();
        Self {
            answer: String::new(),
            spans: Vec::new(),
            settled_bytes: 0,
            printed_bytes: 0,
            screen: is_live.then(|| Screen::new(terminal)),
        }
    }

    pub fn is_live(&self) -> bool {
        self.screen.is_some()
    }

    pub fn push(&mut self, chunk: &str) -> io::Result<()> {
        self.answer.push_str(chunk);
        self.draw(false)
    }

    pub fn update(&mut self, report: &Report) -> io::Result<()> {
        let settled = self.spans.partition_point(|span| span.settled);
        self.spans.truncate(if report.done { 0 } else { settled });
        self.spans.extend_from_slice(&report.spans);
        self.settled_bytes = self.answer.floor_char_boundary(report.settled_bytes as usize);
        self.draw(report.done)
    }

    /// Lists the spans under the answer, and whatever makes the result less sure.
    pub fn summarize(&self, report: &Report) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for span in &report.spans {
            let (place, text) = (format!("{}..{}", span.start, span.end), one_line(&span.text));
            let kind = span.kind().word().map_or_else(String::new, |word| format!("  ({word})"));
            writeln!(
                out,
                "  {:.2}  {place:<9} {}{}",
                span.score,
                style(text).red(),
                style(kind).dim()
            )?;
            if let Some(evidence) = &span.evidence {
                let entry = evidence.context.map_or("prompt".into(), |it| format!("context[{it}]"));
                writeln!(
                    out,
                    "{:18}{} {}",
                    "",
                    style(entry + ":").dim(),
                    one_line(&evidence.text)
                )?;
            }
        }
        let count = match report.spans.len() {
            0 => "no unsupported spans".into(),
            1 => "1 unsupported span".into(),
            many => format!("{many} unsupported spans"),
        };
        writeln!(out, "{count}, risk {:.2}", report.risk)?;
        if report.coverage() != Coverage::Full {
            writeln!(out, "{} {}", style("not fully checked:").yellow(), report.reason)?;
        }
        if report.closed_book {
            let warning = style("closed book:").yellow();
            writeln!(out, "{warning} there is no context to check against, so flags are guesses")?;
        }
        Ok(())
    }

    fn draw(&mut self, done: bool) -> io::Result<()> {
        self.printed_bytes = match self.screen.take() {
            Some(mut screen) => {
                let printed = screen.draw(self.cells(), done)?;
                self.screen = Some(screen);
                printed.unwrap_or(self.printed_bytes)
            }
            None => self.print_settled(done)?,
        };
        Ok(())
    }

    /// The characters that are not yet printed for good.
    fn cells(&self) -> impl Iterator<Item = Cell> {
        self.answer[self.printed_bytes..].char_indices().map(|(offset, character)| {
            let byte = self.printed_bytes + offset;
            let next = self.spans.partition_point(|span| span.end_byte as usize <= byte);
            let look = match self.spans.get(next).filter(|span| span.start_byte as usize <= byte) {
                Some(span) if span.settled => Look::Flagged,
                Some(_) => Look::Suspect,
                None if byte < self.settled_bytes => Look::Clean,
                None => Look::Open,
            };
            Cell { character: printable(character), look, end_byte: byte + character.len_utf8() }
        })
    }

    fn print_settled(&self, done: bool) -> io::Result<usize> {
        // A pair model may leave the end of an answer unchecked, which the summary says.
        let end = if done { self.answer.len() } else { self.settled_bytes };
        let cells = self.cells().take_while(|cell| cell.end_byte <= end);
        let mut text = String::new();
        for run in cells.collect::<Vec<_>>().chunk_by(|a, b| a.look == b.look) {
            let (open, close) = if run[0].look == Look::Flagged { ("[[", "]]") } else { ("", "") };
            text.extend(open.chars().chain(run.iter().map(|c| c.character)).chain(close.chars()));
        }
        if done && !self.answer.is_empty() && !self.answer.ends_with('\n') {
            text.push('\n');
        }
        let mut out = io::stdout().lock();
        out.write_all(text.as_bytes())?;
        out.flush()?;
        Ok(end)
    }
}

fn one_line(text: &str) -> String {
    text.chars().map(|character| printable(character).max(' ')).collect()
}
