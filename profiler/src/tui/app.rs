//! Where the user is, and the queries that follow from that.

use std::sync::mpsc::{Receiver, Sender};

use anyhow::Result;
use ratatui::layout::{Rect, Size};

use super::Message;
use super::engine::Engine;
use super::flame::Flame;
use super::keys::Action;
use super::pages::PAGES;
use super::panes::{Link, Page, Pane, TABS, Tab, When, Widget};
use super::sheet::{Pattern, Sheet};
use super::timeline::Timeline;
use crate::analysis::{Cell, Filter, GroupBy, Query, Time, View};
use crate::model::Text;
use crate::record::live::News;
use crate::store::Stored;

/// The most rows that a pane holds, which bounds what a key can cost.
const MAX_ROWS: usize = 60_000;
const RECENT_NS: i64 = 2_000_000_000;

/// What Esc goes back to.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub page: usize,
    pub filter: Filter,
    /// The function of the source view, and its module if that is known.
    pub subject: Option<(Text, Option<Text>)>,
}

#[derive(Default)]
pub struct PageState {
    pub sheets: Vec<Sheet>,
    pub focus: usize,
    pub grouping: usize,
    /// Whether the pane that has the focus has the whole page.
    pub is_maximised: bool,
}

#[derive(Default)]
pub struct Live {
    pub is_frozen: bool,
    pub has_ended: bool,
    /// The newest window, while an older one is frozen.
    pub held_back: Option<Stored>,
    pub is_saving: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Overlay {
    /// With the number of lines scrolled past.
    Help(usize),
    Command,
}

/// What only the owner of the terminal can do.
pub enum Request {
    Quit,
    Suspend,
    Repaint,
}

/// What a click does.
#[derive(Clone)]
pub enum Target {
    Do(Action),
    Page(usize),
    Pane(usize),
    /// A pane, and a row of its table.
    Row(usize, usize),
    /// A pane, and the key of a column.
    Heading(usize, String),
    /// The steps of the timeline.
    Steps,
}

pub struct App {
    pub sender: Sender<Message>,
    pub engine: Engine,
    pub live: Option<Live>,
    /// What every query starts from.
    pub settings: Query,
    pub place: Place,
    pub history: Vec<Place>,
    pub pages: Vec<PageState>,
    /// By tab, the page that it was left on.
    pub last_pages: [usize; TABS.len()],
    /// Names for the ids in the filter.
    pub names: Vec<(String, Text)>,
    pub flame: Flame,
    pub timeline: Timeline,
    pub search: String,
    pub is_typing: bool,
    pub overlay: Option<Overlay>,
    /// A line for the footer, until the next key.
    pub notice: Option<String>,
    pub request: Option<Request>,
    pub size: Size,
    /// What was last drawn where, the topmost last.
    pub targets: Vec<(Rect, Target)>,
    pub drawn_page: usize,
}

impl App {
    pub fn new(sender: Sender<Message>, results: Option<Vec<Stored>>, settings: Query, size: Size) -> Self {
        let sheet = |pane: &Pane| {
            let mut sheet = Sheet::default();
            sheet.opens_hot_paths = pane.view == View::TopDown;
            sheet.sought = Vec::from_iter((pane.view == View::Source).then(hottest_row));
            sheet
        };
        let mut app = Self {
            engine: Engine::new(sender.clone()),
            sender,
            live: results.is_none().then(Live::default),
            place: Place { filter: settings.filter.clone(), ..Place::default() },
            settings: Query { limit: Some(MAX_ROWS), no_idle: true, ..settings },
            history: Vec::new(),
            pages: PAGES
                .iter()
                .map(|page| PageState { sheets: page.panes().map(sheet).collect(), ..PageState::default() })
                .collect(),
            last_pages: TABS.map(|(tab, _)| PAGES.iter().position(|page| page.tab == tab).unwrap_or(0)),
            names: Vec::new(),
            flame: Flame::default(),
            timeline: Timeline::default(),
            search: String::new(),
            is_typing: false,
            overlay: None,
            notice: None,
            request: None,
            size,
            targets: Vec::new(),
            drawn_page: 0,
        };
        results.into_iter().for_each(|results| app.engine.set_results(results));
        app.refresh();
        app
    }

    pub fn page(&self) -> &'static Page {
        &PAGES[self.place.page]
    }

    pub fn state(&self) -> &PageState {
        &self.pages[self.place.page]
    }

    pub fn state_mut(&mut self) -> &mut PageState {
        &mut self.pages[self.place.page]
    }

    /// These three are about the pane that has the focus.
    pub fn pane(&self) -> &'static Pane {
        self.page().pane(self.state().focus)
    }

    pub fn sheet(&self) -> &Sheet {
        &self.state().sheets[self.state().focus]
    }

    pub fn sheet_mut(&mut self) -> &mut Sheet {
        let state = self.state_mut();
        &mut state.sheets[state.focus]
    }

    pub fn grouping(&self) -> &'static [GroupBy] {
        self.page().groupings.get(self.state().grouping).copied().unwrap_or_default()
    }

    pub fn is_filtered(&self) -> bool {
        self.place.filter != Filter::default()
    }

    /// The panes that have rows to select. One that has no room gets it with the focus.
    pub fn selectable(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.state().sheets.len()).filter(|&pane| self.can_select(pane))
    }

    pub fn can_select(&self, pane: usize) -> bool {
        !matches!(self.page().pane(pane).widget, Widget::Stacks | Widget::Grid | Widget::Histogram)
            && self.state().sheets.get(pane).is_some_and(|sheet| !sheet.order.is_empty())
    }

    pub fn take(&mut self, message: Message) {
        match (message, &mut self.live) {
            (Message::Input(event), _) => self.input(event),
            (Message::Answer(answer), _) => self.engine.take(*answer),
            (Message::Quit, _) => self.request = Some(Request::Quit),
            (Message::News(News::Notice(text)), _) => self.notice = Some(text),
            (Message::News(News::Window(window)), Some(live)) if live.is_frozen => {
                live.held_back = Some(*window)
            }
            (Message::News(News::Window(window)), _) => self.engine.set_results(vec![*window]),
            (Message::News(News::Ended), Some(live)) => live.has_ended = true,
            (Message::Saved(outcome), Some(live)) => {
                live.is_saving = false;
                self.notice = Some(outcome.map_or_else(
                    |error| format!("{error:#}"),
                    |path| format!("Saved as {}", path.display()),
                ));
            }
            (_, None) => {}
        }
        self.refresh();
    }

    /// A result that was asked for is not cut short by quitting.
    pub fn finish_saving(self, messages: &Receiver<Message>) -> Result<()> {
        let mut saves = messages
            .iter()
            .filter_map(|message| if let Message::Saved(outcome) = message { Some(outcome) } else { None });
        self.live.filter(|live| live.is_saving).and_then(|_| saves.next()).transpose().map(drop)
    }

    /// `None` if the pane has nothing to ask.
    pub fn query(&self, pane: &Pane) -> Option<Query> {
        if pane.when == When::Live && self.live.is_none() {
            return None;
        }
        let (group_by, filter) =
            (pane.group_by.unwrap_or(self.grouping()).to_vec(), self.place.filter.clone());
        let mut query = Query { view: pane.view, group_by, filter, ..self.settings.clone() };
        let is_tree = matches!(pane.view, View::TopDown | View::BottomUp);
        query.time = if is_tree { query.time } else { Time::Cpu };
        query.no_idle &= query.time != Time::Cpu;
        query.filter.last_ns = pane.is_recent.then_some(RECENT_NS).or(query.filter.last_ns);
        let subject = match pane.link {
            Link::Function => Some(function_of(&self.state().sheets[0])?),
            _ => self.place.subject.clone().filter(|_| pane.view == View::Source),
        };
        if let Some((function, module)) = subject {
            query.filter.functions = vec![function.to_string()];
            if query.filter.modules.is_empty() {
                query.filter.modules.extend(module.map(|module| module.to_string()));
            }
        }
        if pane.view == View::Timeline {
            self.timeline.aim(&mut query, self.size.width);
        }
        Some(query)
    }

    /// Gives each pane of the page its answer, and asks for those that are missing.
    pub fn refresh(&mut self) {
        let (mut queries, page) = (Vec::new(), self.place.page);
        for (index, pane) in self.page().panes().enumerate() {
            let first = &self.state().sheets[0];
            let keys = if let Link::Same(keys) = pane.link { keys } else { &[] };
            let only =
                keys.iter().map(|&key| (key, first.cell(key).cloned().unwrap_or(Cell::Depth(0)))).collect();
            let Some(query) = self.query(pane) else {
                self.pages[page].sheets[index] = Sheet::default();
                continue;
            };
            self.pages[page].sheets[index].show(self.engine.get(&query), pane.section, only);
            queries.push(query);
        }
        self.engine.want(&queries);
        // The focus rests on a pane that has rows, if any has.
        if !self.sheet().is_stale && !self.can_select(self.state().focus) {
            let first = self.selectable().next();
            self.state_mut().focus = first.unwrap_or(0);
        }
        self.last_pages[self.page().tab as usize] = page;
        if self.page().tab == Tab::Source {
            self.keep_in_step();
        }
    }

    /// Moves the listing's other pane to the selected line's hottest instruction, or to the selected instruction's line.
    fn keep_in_step(&mut self) {
        let PageState { sheets, focus, .. } = self.state_mut();
        let [lines, instructions] = &mut sheets[..] else { return };
        if *focus == 1 {
            if let Some(Cell::Numbers(rows)) = instructions.cell("source_rows") {
                rows.last().into_iter().for_each(|&row| lines.select(row as usize));
            }
        } else if let Some((table, line)) = instructions.table().zip(lines.selected()) {
            let is_of_line = |row: &[Cell]| matches!(table.cell(row, "source_rows"), Some(Cell::Numbers(rows)) if rows.contains(&(line as i64)));
            let of_line = table.rows.iter().enumerate().filter(|(_, row)| is_of_line(row));
            let hottest = of_line.min_by_key(|(_, row)| {
                table.cell(row, "rank").and_then(Cell::as_integer).map(|rank| rank as u64)
            });
            hottest.map(|(row, _)| row).into_iter().for_each(|row| instructions.select(row));
        }
    }
}

pub fn hottest_row() -> Pattern {
    vec![("rank", Cell::Number(0))]
}

/// The function of a sheet's selected row, and its module. Threads and marks have rows in trees, but no code.
pub fn function_of(sheet: &Sheet) -> Option<(Text, Option<Text>)> {
    let (function, module) = (sheet.text("function")?, sheet.text("module"));
    let is_mark = module
        .map_or(sheet.cell("depth").is_some(), |module| ["[waiting]", "[incomplete]"].contains(&&**module));
    (!is_mark).then(|| (function.clone(), module.cloned()))
}
