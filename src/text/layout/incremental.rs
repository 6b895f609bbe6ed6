//! The incremental layout: a prompt in windows, and an answer in blocks on pages.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Frame;
use crate::text::Prompt;

const USUAL_WINDOW: usize = 256;
const USUAL_BLOCK: usize = 96;

/// Where a prompt is cut into windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Windows {
    /// At fixed offsets in the whole text, so two prompts share only the windows of an equal
    /// prefix.
    #[default]
    Joined,
    /// Each passage and turn starts a window, so it has the same windows wherever it stands.
    Aligned,
}

/// The sizes that a detector was trained with: `incremental` in its `spanwatch.json`.
///
/// They are read as `u16`, so that no file can make the sums below overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IncrementalLayout {
    /// Tokens in one prompt window, its two special tokens included.
    prompt_window: u16,
    /// The position of a window's first token.
    first_position: u16,
    /// The position of a page's first token; if absent, the one after the prompt.
    answer_position: Option<u16>,
    page_tokens: u16,
    block_tokens: u16,
    open_id: u32,
    close_id: u32,
    /// It stands beside `incremental` in the file.
    #[serde(skip)]
    windows: Windows,
}

impl IncrementalLayout {
    /// The layout for a new detector over a model with these positions. With local layers, a prompt
    /// has one window, which by default takes all the positions that a page leaves.
    pub fn fitting(
        positions: Range<usize>,
        has_local_layers: bool,
        window: Option<usize>,
        frame: &Frame,
    ) -> Option<Self> {
        let page = (USUAL_WINDOW << u8::from(has_local_layers)).min(positions.len() / 2);
        let window = window.unwrap_or(if has_local_layers { positions.len() - page } else { page });
        let size = |tokens: usize| u16::try_from(tokens).ok();
        let mut special = frame.iter().flatten().copied();
        Some(Self {
            prompt_window: size(window)?,
            first_position: size(positions.start)?,
            answer_position: (!has_local_layers).then_some(size(positions.start + window)?),
            page_tokens: size(page)?,
            block_tokens: size(USUAL_BLOCK.min(page / 2))?,
            open_id: special.clone().next()?,
            close_id: special.next_back()?,
            windows: Windows::Joined,
        })
    }

    pub fn with_windows(self, windows: Windows) -> Self {
        Self { windows, ..self }
    }

    pub fn is_aligned(&self) -> bool {
        self.windows == Windows::Aligned
    }

    /// Checks the sizes against each other, and against a model's tables.
    pub fn validate(
        &self,
        vocabulary: usize,
        positions: usize,
        has_local_layers: bool,
    ) -> Result<(), String> {
        let after_window = usize::from(self.first_position) + usize::from(self.prompt_window);
        let after_page = self.answer_position(self.prompt_window.into()) + self.page_tokens();
        let needed = after_window.max(after_page);
        if self.prompt_window < 3 {
            Err("prompt_window must be at least 3".into())
        } else if !(1..=self.page_tokens).contains(&self.block_tokens) {
            Err("block_tokens must be from 1 to page_tokens".into())
        } else if self.open_id.max(self.close_id) as usize >= vocabulary {
            Err(format!("open_id and close_id must be below the vocabulary size, {vocabulary}"))
        } else if needed > positions {
            Err(format!("the layout needs {needed} positions, but the model has {positions}"))
        } else if has_local_layers && (self.first_position > 0 || self.answer_position.is_some()) {
            // A local layer measures distance in slots, which must then be the positions.
            Err("local attention needs first_position 0 and answer_position null".into())
        } else if self.is_aligned() && self.answer_position.is_none() {
            Err("aligned windows need an answer_position".into())
        } else {
            Ok(())
        }
    }

    /// A layout whose answer follows its prompt has room for one window only.
    pub fn max_prompt_tokens(&self) -> Option<usize> {
        self.answer_position.is_none().then(|| self.window_room())
    }

    /// Cuts a prompt into windows. An empty prompt still has one.
    pub fn windows(&self, prompt: &Prompt) -> Vec<Vec<u32>> {
        let wrap = |ids: &[u32]| [&[self.open_id], ids, &[self.close_id]].concat();
        if prompt.ids.is_empty() {
            return vec![wrap(&[])];
        }
        prompt.parts().flat_map(|part| part.chunks(self.window_room())).map(wrap).collect()
    }

    pub fn window_tokens(&self) -> usize {
        self.prompt_window.into()
    }

    pub fn first_position(&self) -> usize {
        self.first_position.into()
    }

    /// The position of a page's first token, after a prompt whose windows fill `prompt_slots`.
    pub fn answer_position(&self, prompt_slots: usize) -> usize {
        self.answer_position.map_or(prompt_slots, usize::from)
    }

    pub fn page_tokens(&self) -> usize {
        self.page_tokens.into()
    }

    pub fn block_tokens(&self) -> usize {
        self.block_tokens.into()
    }

    fn window_room(&self) -> usize {
        usize::from(self.prompt_window) - 2
    }
}

/// Gives an answer's blocks their slots on the page.
#[derive(Debug)]
pub struct Pager {
    layout: IncrementalLayout,
    filled: usize,
}

impl Pager {
    pub fn new(layout: IncrementalLayout) -> Self {
        Self { layout, filled: 0 }
    }

    /// The slot of the next block; 0 starts a page. It does not depend on that block's length, so
    /// an open sentence can be scored in the slots that it will own.
    pub fn next_slot(&self) -> usize {
        let fits = self.filled + self.layout.block_tokens() <= self.layout.page_tokens();
        if fits { self.filled } else { 0 }
    }

    /// Takes the next slots for a finished block, and returns the first.
    pub fn place(&mut self, tokens: usize) -> usize {
        let slot = self.next_slot();
        self.filled = slot + tokens;
        slot
    }
}

#[cfg(test)]
impl IncrementalLayout {
    /// Windows of 6 tokens, and pages of 10 that take blocks of up to 4.
    pub const SMALL: Self = Self {
        prompt_window: 6,
        first_position: 2,
        answer_position: Some(8),
        page_tokens: 10,
        block_tokens: 4,
        open_id: 0,
        close_id: 2,
        windows: Windows::Joined,
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_detector_gets_the_layout_of_the_shipped_one_over_its_base() {
        for (manifest, positions, is_local, [open, close]) in [
            (
                include_str!("../../../detectors/multilingual-base/spanwatch.json"),
                2..514,
                false,
                [0, 2],
            ),
            (
                include_str!("../../../detectors/english-base/spanwatch.json"),
                0..8192,
                true,
                [50281, 50282],
            ),
        ] {
            let frame = [vec![open], vec![close], vec![close]];
            let layout = IncrementalLayout::fitting(positions, is_local, None, &frame);
            let manifest: serde_json::Value = serde_json::from_str(manifest).unwrap();
            assert_eq!(serde_json::json!(layout), manifest["incremental"]);
        }
    }

    #[test]
    fn every_window_is_wrapped_and_each_part_starts_one() {
        let windows = |ids: &[u32], cuts: &[usize]| {
            let prompt = Prompt { ids: ids.into(), evidence: 0..0, cuts: cuts.into() };
            IncrementalLayout::SMALL.windows(&prompt)
        };
        assert_eq!(windows(&[5, 6, 7, 8, 9], &[]), [vec![0, 5, 6, 7, 8, 2], vec![0, 9, 2]]);
        assert_eq!(windows(&[5, 6, 7], &[1, 1]), [vec![0, 5, 2], vec![0, 6, 7, 2]]);
        assert_eq!(windows(&[], &[]), [[0, 2]]);
    }

    #[test]
    fn a_page_turns_when_a_full_block_might_not_fit() {
        let mut pager = Pager::new(IncrementalLayout::SMALL);
        assert_eq!([4, 2, 1, 1, 3].map(|tokens| pager.place(tokens)), [0, 4, 6, 0, 1]);
    }

    #[test]
    fn an_answer_that_follows_its_prompt_limits_it_to_one_window() {
        let layout = IncrementalLayout { answer_position: None, ..IncrementalLayout::SMALL };
        assert_eq!((layout.max_prompt_tokens(), layout.answer_position(5)), (Some(4), 5));
        assert_eq!(IncrementalLayout::SMALL.max_prompt_tokens(), None);
    }
}
