//! What Linux says about a process and its children.

use std::fs::{read_dir, read_link, read_to_string};

use anyhow::{Context, Result};

/// `USER_HZ`, which is 100 on every architecture that Linux still supports.
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// User and system time, of threads and children that have ended too.
    pub fn cpu_seconds(self) -> Result<f64> {
        let ticks = self
            .family()?
            .into_iter()
            .map(|process| Ok(process.stat()?[11..15].iter().sum::<f64>()));
        Ok(ticks.sum::<Result<f64>>()? / TICKS_A_SECOND)
    }

    /// The time of the children that this process has waited for.
    pub fn reaped_cpu_seconds(self) -> Result<f64> {
        Ok(self.stat()?[13..15].iter().sum::<f64>() / TICKS_A_SECOND)
    }

    pub fn resident_bytes(self) -> Result<f64> {
        self.family()?.into_iter().map(|process| process.memory("VmRSS:")).sum()
    }

    pub fn peak_resident_bytes(self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    /// To sockets and to files.
    pub fn written_bytes(self) -> Result<f64> {
        let io = read_to_string(format!("/proc/{}/io", self.0))?;
        let bytes = io.lines().find_map(|line| line.strip_prefix("wchar: "));
        Ok(bytes.context("unreadable io")?.parse()?)
    }

    pub fn threads(self) -> Result<usize> {
        Ok(read_dir(format!("/proc/{}/task", self.0))?.count())
    }

    /// Its TCP connections to this port.
    pub fn connections_to(self, port: u16) -> Result<usize> {
        let links: Vec<_> = read_dir(format!("/proc/{}/fd", self.0))?
            .flatten()
            .flat_map(|file| read_link(file.path()))
            .collect();
        let table = read_to_string("/proc/net/tcp")?;
        let is_counted = |line: &&str| {
            let columns: Vec<_> = line.split_whitespace().collect();
            columns[2].ends_with(&format!(":{port:04X}"))
                && links.contains(&format!("socket:[{}]", columns[9]).into())
        };
        Ok(table.lines().skip(1).filter(is_counted).count())
    }

    pub fn threads_named(self, name: &str) -> Result<usize> {
        let names = read_dir(format!("/proc/{}/task", self.0))?
            .flatten()
            .flat_map(|task| read_to_string(task.path().join("comm")));
        Ok(names.filter(|other| other.trim() == name).count())
    }

    fn family(self) -> Result<Vec<Self>> {
        let all = read_dir("/proc")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self));
        let children =
            all.filter(|process| process.stat().is_ok_and(|stat| stat[1] == f64::from(self.0)));
        Ok(children.chain([self]).collect())
    }

    /// The fields after the name, which may itself hold spaces.
    fn stat(self) -> Result<Vec<f64>> {
        let stat = read_to_string(format!("/proc/{}/stat", self.0))?;
        let (_, fields) = stat.rsplit_once(") ").context("unreadable stat")?;
        Ok(fields.split(' ').map(|field| field.parse().unwrap_or(0.0)).collect())
    }

    fn memory(self, name: &str) -> Result<f64> {
        let status = read_to_string(format!("/proc/{}/status", self.0))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        Ok(kib.context("unreadable status")?.parse::<f64>()? * 1024.0)
    }
}
