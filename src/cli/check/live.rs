//! Redraws the rows of a terminal that have not settled.

use std::io;
use std::iter::{self, Peekable};
use std::mem;

use console::{Style, Term};
use unicode_width::UnicodeWidthChar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Not settled, and not flagged so far.
    Open,
    /// Provisionally flagged.
    Suspect,
    Clean,
    Flagged,
}

impl Look {
    fn style(self) -> Style {
        match self {
            Self::Open => Style::new().dim(),
            Self::Suspect => Style::new().red(),
            Self::Clean => Style::new(),
            Self::Flagged => Style::new().red().bold().underlined(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub character: char,
    pub look: Look,
    /// Where the character ends in the answer.
    pub end_byte: usize,
}

pub struct Screen {
    terminal: Term,
    live_rows: usize,
}

impl Screen {
    pub fn new(terminal: Term) -> Self {
        Self { terminal, live_rows: 0 }
    }

    /// Replaces the live rows with `cells`. Rows that can no longer change are left behind, and if
    /// there are any, the result is the byte at which they end.
    pub fn draw(
        &mut self,
        cells: impl Iterator<Item = Cell>,
        done: bool,
    ) -> io::Result<Option<usize>> {
        let (height, width) = self.terminal.size();
        if self.live_rows > 0 {
            self.terminal.clear_last_lines(mem::take(&mut self.live_rows))?;
        }
        let mut left_behind = None;
        let mut rows = rows(cells, width.into());
        // Rows that have scrolled out of sight could not be redrawn.
        while self.live_rows + 1 < height.into()
            && let Some(row) = rows.next()
        {
            self.terminal.write_line(&paint(&row))?;
            let is_settled =
                row.iter().all(|cell| matches!(cell.look, Look::Clean | Look::Flagged));
            if done || (self.live_rows == 0 && is_settled && rows.peek().is_some()) {
                left_behind = row.last().map(|cell| cell.end_byte);
            } else {
                self.live_rows += 1;
            }
        }
        self.terminal.flush()?;
        Ok(left_behind)
    }
}

/// Wraps at spaces where it can. No row is wider than `width`, so the terminal wraps none itself.
fn rows(
    cells: impl Iterator<Item = Cell>,
    width: usize,
) -> Peekable<impl Iterator<Item = Vec<Cell>>> {
    let columns = |cell: &Cell| cell.character.width().unwrap_or(0);
    let mut cells = cells.peekable();
    let mut carried = Vec::new();
    let next_row = move || {
        let mut row: Vec<Cell> = mem::take(&mut carried);
        let mut used: usize = row.iter().map(columns).sum();
        while let Some(cell) = cells.next_if(|cell| row.is_empty() || used + columns(cell) <= width)
        {
            used += columns(&cell);
            row.push(cell);
            if cell.character == '\n' {
                return Some(row);
            }
        }
        if cells.peek().is_some()
            && let Some(space) = row.iter().rposition(|cell| cell.character == ' ')
        {
            carried = row.split_off(space + 1);
        }
        (!row.is_empty()).then_some(row)
    };
    iter::from_fn(next_row).peekable()
}

fn paint(row: &[Cell]) -> String {
    let paint_run = |run: &[Cell]| {
        let text: String = run.iter().map(|cell| cell.character).filter(|&c| c != '\n').collect();
        run[0].look.style().apply_to(text).to_string()
    };
    row.chunk_by(|a, b| a.look == b.look).map(paint_run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(text: &str, width: usize) -> Vec<String> {
        let cells = text.chars().map(|character| Cell { character, look: Look::Open, end_byte: 0 });
        rows(cells, width).map(|row| row.iter().map(|cell| cell.character).collect()).collect()
    }

    #[test]
    fn rows_break_at_spaces_and_line_ends() {
        assert_eq!(wrapped("one two three\n\nfour", 9), ["one two ", "three\n", "\n", "four"]);
    }

    #[test]
    fn text_without_spaces_breaks_at_its_width_on_screen() {
        assert_eq!(wrapped("abcdefg", 3), ["abc", "def", "g"]);
        assert_eq!(wrapped("大桥全长", 5), ["大桥", "全长"]);
    }
}
