//! A page of text that fills the terminal. However `top` ends, the terminal is as it was.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};

pub struct Screen {
    /// The first line of the page that is shown.
    scroll: usize,
}

pub enum Input {
    None,
    Redraw,
    Quit,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self { scroll: 0 };
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    /// The title stays on the first line, and the page scrolls below it.
    pub fn draw(&mut self, title: &str, page: &str) -> io::Result<()> {
        let (width, height) = terminal::size()?;
        let room = usize::from(height.saturating_sub(1));
        self.scroll = self.scroll.min(page.lines().count().saturating_sub(room));
        let width = usize::from(width);
        let mut frame = Vec::new();
        queue!(
            frame,
            cursor::MoveTo(0, 0),
            SetAttribute(Attribute::Reverse),
            Print(format!("{title:width$.width$}")),
            SetAttribute(Attribute::Reset),
        )?;
        let mut lines = page.lines().skip(self.scroll);
        for row in 1..height {
            let line = lines.next().unwrap_or_default();
            let line = format!("{line:.width$}");
            queue!(
                frame,
                cursor::MoveTo(0, row),
                Clear(ClearType::CurrentLine),
                Print(line)
            )?;
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }

    pub fn input(&mut self, timeout: Duration) -> io::Result<Input> {
        if !event::poll(timeout)? {
            return Ok(Input::None);
        }
        if let Event::Key(key) = event::read()? {
            let page = terminal::size()?.1.saturating_sub(2) as isize;
            let step = match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(Input::Quit),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                    return Ok(Input::Quit);
                }
                KeyCode::Up | KeyCode::Char('k') => -1,
                KeyCode::Down | KeyCode::Char('j') => 1,
                KeyCode::PageUp => -page,
                KeyCode::PageDown | KeyCode::Char(' ') => page,
                _ => 0,
            };
            self.scroll = self.scroll.saturating_add_signed(step);
        }
        Ok(Input::Redraw)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let left = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        if let Err(error) = left.and(terminal::disable_raw_mode()) {
            crate::terminal::note(&format!("cannot restore the terminal: {error}"));
        }
    }
}
