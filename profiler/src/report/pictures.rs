//! The characters of bars, bands and heat maps. They tell all that their colours do.

use crate::analysis::{Category, Step};

const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '▇'];
const HEATS: [char; 5] = ['·', '░', '▒', '▓', '█'];
/// Waiting for less of a step than this is drawn low, whatever it was for.
const PATTERN_PERCENT: u8 = 20;

pub fn pattern(category: Category) -> char {
    match category {
        Category::Running | Category::Library => '▇',
        Category::Kernel => '▓',
        Category::Spin => '░',
        Category::Runnable => '▒',
        Category::Lock => '▚',
        Category::Io => '≡',
        Category::Idle => '·',
    }
}

pub fn step(step: Option<Step>) -> char {
    match step {
        None => ' ',
        Some(Step { category: Category::Running, percent }) => height(percent.into(), 100),
        Some(Step { percent: 1..PATTERN_PERCENT, .. }) => '_',
        Some(Step { category, .. }) => pattern(category),
    }
}

pub fn height(part: i64, whole: i64) -> char {
    HEIGHTS[level(part, whole, HEIGHTS.len() + 1).saturating_sub(1)]
}

/// One of `levels`, of which 0 is only for nothing at all.
pub fn level(part: i64, whole: i64, levels: usize) -> usize {
    ((part as f64 / whole.max(1) as f64 * (levels - 1) as f64).round() as usize)
        .max(usize::from(part > 0))
        .min(levels - 1)
}

pub fn heat(amount: i64, hottest: i64) -> char {
    HEATS[level(amount, hottest, HEATS.len())]
}

/// Stretches or squeezes steps to a width. A peak is never squeezed away.
pub fn resample(amounts: &[i64], width: usize) -> impl Iterator<Item = i64> {
    (0..width).map(move |column| {
        let first = column * amounts.len() / width;
        let end = ((column + 1) * amounts.len() / width).max(first + 1);
        amounts.get(first..end).and_then(|steps| steps.iter().copied().max()).unwrap_or(0)
    })
}
