//! One counter on one CPU.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::maps::{Map, PerfEventArray};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::pmu::Code;
use super::{bpf, perf};

/// When a counter runs its probe.
#[derive(Clone, Copy)]
pub enum Overflow {
    Never,
    Every(u64),
    PerSecond(u64),
}

pub struct Counter {
    _link: Option<OwnedFd>,
    event: File,
}

impl Counter {
    pub fn open(code: &Code, cpu: u32, overflow: Overflow, leader: Option<&Self>) -> io::Result<Self> {
        let read_format = (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        let mut attr =
            perf_event_attr { type_: code.unit, config: code.config[0], read_format, ..Default::default() };
        (attr.config1, attr.config2) = (code.config[1], code.config[2]);
        match overflow {
            Overflow::Never => {}
            Overflow::Every(period) => attr.sample_period = period,
            Overflow::PerSecond(hz) => {
                attr.sample_freq = hz;
                attr.set_freq(1);
            }
        }
        Ok(Self {
            _link: None,
            event: perf::open_event(
                attr,
                perf::Subject::Cpu(cpu),
                leader.map(|leader| leader.event.as_fd()),
            )?,
        })
    }

    pub fn running(self, probe: BorrowedFd, cookie: u64) -> io::Result<Self> {
        Ok(Self { _link: Some(bpf::link(probe, self.event.as_fd(), cookie)?), ..self })
    }

    /// Lets the probes read it.
    pub fn put_in(&self, map: &mut Map, slot: u32) -> anyhow::Result<()> {
        Ok(PerfEventArray::try_from(map)?.set(slot, &self.event)?)
    }

    /// Its count, the time for which it was wanted, and the time for which it had a place.
    pub fn read(&self) -> [u64; 3] {
        let mut words = [0; 3];
        _ = (&self.event).read_exact(bytemuck::cast_slice_mut(&mut words));
        words
    }
}
