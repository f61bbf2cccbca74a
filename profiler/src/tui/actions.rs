//! What the keys and the mouse do.

use std::thread;

use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::{Position, Size};

use super::Message;
use super::app::{App, Overlay, Place, Request, Target, function_of, hottest_row};
use super::keys::{self, Action};
use super::pages::{self, PAGES};
use super::panes::{Link, TABS, Tab, Widget};
use crate::analysis::{Cell, Filter, Form, Time, View};
use crate::model::Text;
use crate::store;

const WHEEL_ROWS: isize = 3;
/// A pane's title and headings.
const PANE_HEAD: u16 = 2;

/// Steps through a list, and round its ends.
fn turn(index: usize, step: isize, count: usize) -> usize {
    (index as isize + step).rem_euclid(count.max(1) as isize) as usize
}

impl App {
    pub fn input(&mut self, event: Event) {
        match event {
            Event::Key(key) if !key.is_release() => self.key(key),
            Event::Mouse(mouse) => self.mouse(mouse),
            Event::Resize(width, height) => self.size = Size::new(width, height),
            _ => {}
        }
    }

    fn key(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        self.notice = None;
        match (code, self.overlay, keys::action(self, code)) {
            (KeyCode::Char(letter), ..) if modifiers.contains(KeyModifiers::CONTROL) => match letter {
                'c' => self.request = Some(Request::Quit),
                'z' => self.request = Some(Request::Suspend),
                'l' => self.request = Some(Request::Repaint),
                _ => {}
            },
            _ if self.is_typing => self.type_in(code),
            (_, Some(Overlay::Help(scroll)), Some(Action::Move(step) | Action::Leaf(step))) => {
                self.overlay = Some(Overlay::Help(scroll.saturating_add_signed(step)))
            }
            (_, Some(_), _) => self.overlay = None,
            (_, None, action) => action.into_iter().for_each(|action| self.act(action)),
        }
    }

    fn type_in(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) => self.search.extend(letter.to_lowercase()),
            KeyCode::Backspace => _ = self.search.pop(),
            KeyCode::Esc => self.search.clear(),
            _ => {}
        }
        self.is_typing = !matches!(code, KeyCode::Enter | KeyCode::Esc);
        self.find(0);
    }

    fn find(&mut self, step: isize) {
        let wanted = self.search.clone();
        self.flame.seeks = true;
        if !wanted.is_empty() && !self.sheet_mut().find(&wanted, step) {
            self.notice = Some(format!("Not found: {wanted}"));
        }
    }

    fn mouse(&mut self, MouseEvent { kind, column, row, .. }: MouseEvent) {
        let under = self.targets.iter().filter(|(area, _)| area.contains(Position::new(column, row)));
        let under: Vec<_> = under.map(|(area, target)| (column - area.x, target.clone())).collect();
        let is_click = kind == MouseEventKind::Down(MouseButton::Left);
        if is_click && self.overlay.take().is_some() {
            return;
        }
        // The targets are those of the last frame, which a key may have left behind.
        if self.drawn_page != self.place.page {
            return;
        }
        let wheel = match kind {
            MouseEventKind::ScrollDown => WHEEL_ROWS,
            MouseEventKind::ScrollUp => -WHEEL_ROWS,
            _ => 0,
        };
        let was_selected = (self.state().focus, self.sheet().selected());
        for (x, target) in under {
            match target {
                Target::Pane(pane) if (is_click || wheel != 0) && self.can_select(pane) => {
                    self.state_mut().focus = pane;
                    self.act(Action::Move(wheel));
                }
                Target::Steps if kind == MouseEventKind::Drag(MouseButton::Left) => self.drag_range(x.into()),
                _ if !is_click => {}
                Target::Steps => (self.timeline.cursor, self.timeline.anchor) = (x.into(), None),
                Target::Do(action) => self.act(action),
                Target::Page(page) => self.place.page = page,
                Target::Heading(pane, key) => self.state_mut().sheets[pane].sort_by(Some(key)),
                Target::Row(pane, row)
                    if was_selected == (pane, Some(row)) && self.pane().widget != Widget::Timeline =>
                {
                    keys::action(self, KeyCode::Enter).into_iter().for_each(|action| self.act(action))
                }
                Target::Row(pane, row) => {
                    let sheet = self.state_mut().sheets.get_mut(pane).filter(|sheet| row < sheet.nodes.len());
                    sheet.into_iter().for_each(|sheet| sheet.reveal(row));
                }
                Target::Pane(_) => {}
            }
        }
    }

    fn act(&mut self, action: Action) {
        let (widget, tab) = (self.pane().widget, self.page().tab);
        match action {
            Action::Move(step) | Action::Leaf(step) if widget == Widget::Flame => self.climb_flame(step),
            Action::Side(step) if widget == Widget::Flame => self.cross_flame(step),
            Action::Zoom(step) if widget == Widget::Flame => self.zoom_flame(step),
            Action::Side(step) if widget == Widget::Timeline => self.move_in_time(step),
            Action::Zoom(step) => self.zoom_time(step),
            Action::Mark => self.mark_range(),
            Action::Move(step) => {
                let sheet = self.sheet_mut();
                sheet.select(sheet.cursor.saturating_add_signed(step));
            }
            Action::Leaf(step) => {
                let is_its =
                    |target: &Target| matches!(*target, Target::Pane(pane) if pane == self.state().focus);
                let area = self.targets.iter().find(|(_, target)| is_its(target));
                self.act(Action::Move(
                    step * area.map_or(1, |(area, _)| area.height.saturating_sub(PANE_HEAD).max(1)) as isize,
                ));
            }
            Action::Side(step) if self.sheet().cell("depth").is_some() => self.fold(step > 0),
            Action::Side(step) => self.turn_pane(step),
            Action::NextPane => self.turn_pane(1),
            Action::Maximise => self.state_mut().is_maximised ^= true,
            Action::Open => self.open(),
            Action::Back => self.back(),
            Action::Source => self.function().into_iter().for_each(|function| self.open_source(function)),
            Action::GoToTab(tab) => self.place.page = self.last_pages[tab],
            Action::TurnTab(step) => self.act(Action::GoToTab(turn(tab as usize, step, TABS.len()))),
            Action::TurnPage(step) => {
                let (first, count) = (
                    PAGES.iter().take_while(|page| page.tab != tab).count(),
                    PAGES.iter().filter(|page| page.tab == tab).count(),
                );
                self.place.page = first + turn(self.place.page - first, step, count);
            }
            Action::Group => {
                self.state_mut().grouping = turn(self.state().grouping, 1, self.page().groupings.len())
            }
            Action::Sort => self.sort(),
            Action::Find => (self.search, self.is_typing) = (String::new(), true),
            Action::Match(step) => self.find(step),
            Action::Narrow => self.narrow(self.place.page),
            Action::Unfilter => self.go(Place { filter: Filter::default(), ..self.place.clone() }),
            Action::Time => {
                self.settings.time = [Time::Waiting, Time::Both, Time::Cpu][self.settings.time as usize]
            }
            Action::Idle => self.settings.no_idle ^= true,
            Action::FullNames => self.settings.full_names ^= true,
            Action::Target(step) => {
                let shown =
                    self.sheet().analysis.as_ref().and_then(|analysis| analysis.page.fact("target_cpus"));
                let target = self.settings.target_cpus.or(shown.map(|cpus| cpus as usize));
                self.settings.target_cpus = target.map(|cpus| cpus.saturating_add_signed(step).max(1));
            }
            Action::Band(band, step) => {
                let limits = &mut self.settings.bands.0;
                let (low, high) = if band == 0 { (0, limits[1]) } else { (limits[0], 100) };
                limits[band] = limits[band].saturating_add_signed(step).clamp(low, high);
            }
            Action::Hot(step) => {
                let rank = self.sheet().number("rank").map_or(0, |rank| rank + step).max(0);
                self.sheet_mut().sought = vec![vec![("rank", Cell::Number(rank))], hottest_row()];
            }
            Action::Freeze => self.set_frozen(self.live.as_ref().is_some_and(|live| !live.is_frozen)),
            Action::Save => self.save(),
            Action::Command => self.overlay = Some(Overlay::Command),
            Action::Help => self.overlay = Some(Overlay::Help(0)),
            Action::Quit => self.request = Some(Request::Quit),
        }
    }

    fn turn_pane(&mut self, step: isize) {
        let panes: Vec<usize> = self.selectable().collect();
        let here = panes.iter().position(|&pane| pane == self.state().focus).unwrap_or(0);
        panes.get(turn(here, step, panes.len())).into_iter().for_each(|&pane| self.state_mut().focus = pane);
    }

    /// A node that is already so leads on to its first child, or to its parent.
    fn fold(&mut self, open: bool) {
        let sheet = self.sheet_mut();
        let Some(row) = sheet.selected() else { return };
        match (open, sheet.is_open(row)) {
            (true, true) => sheet.select(sheet.cursor + 1),
            (false, false) => sheet.nodes[row].parent.into_iter().for_each(|parent| sheet.reveal(parent)),
            _ => sheet.set_open(row, open),
        }
    }

    /// Goes through the columns on screen, and then back to the view's own order.
    fn sort(&mut self) {
        let mut keys = self.targets.iter().filter_map(|(_, target)| match target {
            Target::Heading(pane, key) if *pane == self.state().focus => Some(key),
            _ => None,
        });
        self.sheet().sort.as_ref().and_then(|sort| keys.find(|&key| key == sort));
        let next = keys.next().cloned();
        self.sheet_mut().sort_by(next);
    }

    pub fn go(&mut self, place: Place) {
        if place != self.place {
            let left = std::mem::replace(&mut self.place, place);
            self.arrive(&left);
            self.history.push(left);
        }
    }

    fn arrive(&mut self, left: &Place) {
        if (left.filter.from_ns, left.filter.to_ns) != (self.place.filter.from_ns, self.place.filter.to_ns) {
            self.timeline.reset();
        }
        if left.subject != self.place.subject {
            let source = &mut self.pages[self.last_pages[Tab::Source as usize]];
            source.sheets.iter_mut().for_each(|sheet| *sheet = Default::default());
            source.sheets.iter_mut().for_each(|sheet| sheet.sought = vec![hottest_row()]);
            source.focus = 0;
        }
    }

    pub fn can_go_back(&self) -> bool {
        let is_zoomed = match self.pane().widget {
            Widget::Flame => self.flame.root.is_some(),
            Widget::Timeline => self.timeline.anchor.is_some() || self.timeline.zoom.is_some(),
            _ => false,
        };
        is_zoomed || !self.search.is_empty() || !self.history.is_empty()
    }

    fn back(&mut self) {
        let was_zoomed = match self.pane().widget {
            Widget::Flame => self.flame.root.take().is_some(),
            Widget::Timeline => self.timeline.anchor.take().is_some() || self.timeline.zoom.take().is_some(),
            _ => false,
        };
        if !was_zoomed
            && std::mem::take(&mut self.search).is_empty()
            && let Some(place) = self.history.pop()
        {
            let left = std::mem::replace(&mut self.place, place);
            self.arrive(&left);
        }
    }

    /// The selected row's function, or the one that the selected instruction calls.
    pub fn function(&self) -> Option<(Text, Option<Text>)> {
        if self.pane().view != View::Source {
            return function_of(self.sheet());
        }
        let call = self.sheet().text("text").filter(|_| self.state().focus == 1)?;
        Some((call.split_once(" <")?.1.strip_suffix('>')?.into(), None))
    }

    fn open(&mut self) {
        let is_first = self.state().focus == 0;
        let detail =
            self.selectable().rfind(|&pane| is_first && matches!(self.page().pane(pane).link, Link::Same(_)));
        match (self.pane(), self.function(), detail) {
            (pane, ..) if pane.widget == Widget::Findings => self.open_evidence(),
            (.., Some(detail)) => self.state_mut().focus = detail,
            (pane, ..) if pane.is_recent => {
                let lock = self.sheet().cell("lock").cloned();
                self.open_page(
                    View::Holders,
                    self.place.filter.clone(),
                    lock.map(|lock| vec![("lock", lock)]).into_iter().collect(),
                );
            }
            (pane, Some((function, module)), _) if pane.link == Link::Function => {
                let pattern = [("function", Some(function)), ("module", module)].into_iter();
                let state = self.state_mut();
                state.sheets[0].sought =
                    vec![pattern.filter_map(|(key, text)| Some((key, Cell::Text(text?)))).collect()];
                state.focus = 0;
            }
            (_, Some(function), _) => self.open_source(function),
            (pane, ..) if pane.view == View::Source => self.turn_pane(1),
            _ => self.narrow(if self.sheet().cell("module").is_some() {
                self.place.page
            } else {
                pages::named("Summary")
            }),
        }
    }

    fn open_source(&mut self, subject: (Text, Option<Text>)) {
        let line = self.sheet().text("source").filter(|_| self.pane().view != View::Source).cloned();
        let page = self.last_pages[Tab::Source as usize];
        self.go(Place { page, subject: Some(subject), ..self.place.clone() });
        let line = line.map(|line| vec![("source", Cell::Text(line))]);
        self.state_mut().focus = 0;
        self.sheet_mut().sought = line.into_iter().chain([hottest_row()]).collect();
    }

    fn open_evidence(&mut self) {
        let (Some(analysis), Some(row)) = (self.sheet().analysis.clone(), self.sheet().selected()) else {
            return;
        };
        let Form::Summary(summary) = &analysis.form else { return };
        let (finding, mut filter) = (&summary.findings[row], self.place.filter.clone());
        finding.module().into_iter().for_each(|module| filter.modules = vec![module.to_owned()]);
        let names = [("lock", &finding.object), ("file", &finding.object), ("function", &finding.function)];
        let sought = names
            .into_iter()
            .filter(|(_, name)| !name.is_empty())
            .map(|(key, name)| vec![(key, Cell::Text(name.clone()))]);
        self.open_page(finding.next, filter, sought.collect());
    }

    /// Goes to a view's page, with the first of these rows selected that it has.
    fn open_page(&mut self, view: View, filter: Filter, sought: Vec<super::sheet::Pattern>) {
        self.go(Place { page: pages::evidence(view), filter, ..self.place.clone() });
        let (page, state) = (self.page(), self.state_mut());
        let holders =
            page.panes().position(|pane| pane.section == "holders").filter(|_| view == View::Holders);
        (state.focus, state.grouping) = (holders.unwrap_or(0), 0);
        let main = page
            .panes()
            .position(|pane| pane.widget == Widget::Table && ["", "functions"].contains(&pane.section));
        state.sheets[main.unwrap_or(0)].sought = sought;
    }

    /// The filter for the selected row's thread, process or module; and a name for the id in it.
    pub fn narrowing(&self) -> Option<(Filter, Option<(String, Text)>)> {
        let (sheet, mut filter) = (self.sheet(), self.place.filter.clone());
        let (id, list, names) = match (sheet.number("tid"), sheet.number("pid")) {
            (Some(tid), _) => (tid, &mut filter.threads, ["name", "thread", "cause", "function"]),
            (_, Some(pid)) => (pid, &mut filter.processes, ["process", "function", "module", ""]),
            _ => {
                filter.modules = vec![sheet.text("module")?.to_string()];
                return Some((filter, None));
            }
        };
        *list = vec![id.to_string()];
        let name = names
            .into_iter()
            .find_map(|key| sheet.text(key))
            .map(|name| name.trim_end_matches(&format!(" ({id})")).into());
        Some((filter, name.map(|name| (id.to_string(), name))))
    }

    fn narrow(&mut self, page: usize) {
        let range = self.marked_range().filter(|_| self.pane().widget == Widget::Timeline);
        let in_time = range.map(|range| {
            (Filter { from_ns: Some(range.start), to_ns: Some(range.end), ..self.place.filter.clone() }, None)
        });
        if let Some((filter, name)) = in_time.or_else(|| self.narrowing()) {
            self.names.extend(name);
            self.go(Place { page, filter, ..self.place.clone() });
        }
    }

    /// A range of time would slide out of a running window, so to let it run drops any.
    pub fn set_frozen(&mut self, is_frozen: bool) {
        let Some(live) = &mut self.live else { return };
        live.is_frozen = is_frozen;
        if !is_frozen {
            live.held_back.take().into_iter().for_each(|window| self.engine.set_results(vec![window]));
            self.timeline.reset();
            for Place { filter, .. } in self.history.iter_mut().chain([&mut self.place]) {
                (filter.from_ns, filter.to_ns) = (None, None);
            }
            self.history.dedup();
        }
    }

    fn save(&mut self) {
        let (Some(live), Some(window)) = (&mut self.live, self.engine.results().first().cloned()) else {
            return;
        };
        let sender = self.sender.clone();
        if !live.is_saving {
            let started =
                thread::Builder::new().spawn(move || _ = sender.send(Message::Saved(store::save(&window))));
            live.is_saving = started.is_ok();
            self.notice = Some(
                started
                    .map_or_else(|error| format!("cannot start a thread: {error}"), |_| "Saving…".to_owned()),
            );
        }
    }
}
