//! Shares the screen out among a page's panes. What has nothing to show, or no room, is left out.

use ratatui::layout::Rect;

use super::{charts, findings, stacks};
use crate::tui::app::App;
use crate::tui::panes::{Link, Tab, When, Widget};

/// A title, headings and two rows.
const MIN_HEIGHT: u16 = 4;
const MIN_WIDTH: u16 = 30;

struct Wish {
    panes: Vec<usize>,
    is_required: bool,
    weight: u16,
    /// The height of all that it has to show, if it would give up any more.
    most: Option<u16>,
    height: u16,
}

/// The lines that a pane has to show, without its title.
fn content_height(app: &App, index: usize, width: u16) -> usize {
    let (pane, sheet) = (app.page().pane(index), &app.state().sheets[index]);
    match pane.widget {
        Widget::Findings => findings::height(sheet, width),
        Widget::Grid => charts::grid_height(sheet, width),
        Widget::Stacks => stacks(app, width).len(),
        // Its neighbour stays in place as the selection moves.
        _ if pane.link == Link::Function && sheet.analysis.is_some() => MIN_HEIGHT.into(),
        _ if sheet.order.is_empty() => 0,
        _ => sheet.order.len() + 1,
    }
}

/// Each pane's index and area.
pub fn panes(app: &App, body: Rect) -> Vec<(usize, Rect)> {
    let (page, focus, mut indices, mut wishes) = (app.page(), app.state().focus, 0.., Vec::new());
    if app.state().is_maximised {
        return vec![(focus, body)];
    }
    for row in page.rows {
        let all: Vec<usize> = indices.by_ref().take(row.panes.len()).collect();
        let is_required = |&index: &usize| page.pane(index).when == When::Always;
        let height = |index: usize| content_height(app, index, body.width).min(u16::MAX.into()) as u16;
        let mut panes: Vec<usize> =
            all.into_iter().filter(|index| is_required(index) || height(*index) > 0).collect();
        if body.width < MIN_WIDTH * panes.len() as u16 {
            panes = Vec::from_iter(panes.iter().copied().min_by_key(|&index| index != focus));
        }
        let most = panes.iter().map(|&index| height(index).max(1).saturating_add(1)).max();
        if most.is_some() {
            let is_required = panes.iter().any(is_required);
            wishes.push(Wish {
                panes,
                is_required,
                weight: row.weight,
                most: most.filter(|_| row.shrinks),
                height: 0,
            });
        }
    }
    while wishes.len() > 1 && !share_out(&mut wishes, body.height) {
        let unfocused = wishes.iter().enumerate().filter(|(_, wish)| !wish.panes.contains(&focus));
        wishes.remove(unfocused.max_by_key(|(_, wish)| !wish.is_required).map_or(0, |(place, _)| place));
    }
    share_out(&mut wishes, body.height);
    let (mut placed, mut y) = (Vec::new(), body.y);
    for Wish { panes, height, .. } in wishes {
        // Code needs width more than anything else does.
        let weight = |index: usize| if page.tab == Tab::Source && index == focus { 8 } else { 5 };
        let (mut x, mut weights) = (body.x, panes.iter().map(|&index| weight(index)).sum::<u16>());
        for index in panes {
            let weight = weight(index);
            let width = (u32::from(body.right() - x) * u32::from(weight) / u32::from(weights)) as u16;
            placed.push((index, Rect { x, y, width, height }));
            (x, weights) = (x + width, weights - weight);
        }
        y += height;
    }
    placed
}

/// Deals the lines out one by one, each to the row that has least for its weight. Returns whether all have enough.
fn share_out(wishes: &mut [Wish], height: u16) -> bool {
    wishes.iter_mut().for_each(|wish| wish.height = 0);
    for _ in 0..height {
        let wanting = wishes.iter_mut().filter(|wish| wish.most.is_none_or(|most| wish.height < most));
        let neediest = wanting.min_by_key(|wish| (u32::from(wish.height) + 1) * 60 / u32::from(wish.weight));
        neediest.into_iter().for_each(|wish| wish.height += 1);
    }
    wishes.iter().all(|wish| wish.height >= wish.most.unwrap_or(MIN_HEIGHT).min(MIN_HEIGHT))
}
