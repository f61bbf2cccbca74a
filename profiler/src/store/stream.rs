//! Parts on their way from a live collector: `run.json`, and then two blocks of Arrow for each table.

use std::io::{BufRead, Read, Write};

use anyhow::Result;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::model::{EachTable, InPart, Part, Run};

pub fn send(out: &mut impl Write, run: &Run, part: &Part) -> Result<()> {
    write_block(out, &serde_json::to_vec(run)?)?;
    Part::each_table(&mut Sending(out, part))?;
    Ok(out.flush()?)
}

/// `None` at the end of the stream.
pub fn receive(input: &mut impl BufRead) -> Result<Option<(Run, Part)>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let run: Run = serde_json::from_slice(&read_block(input)?)?;
    let mut part = Part { duration_ns: run.duration_ns, ..Part::default() };
    Part::each_table(&mut Receiving(input, &mut part))?;
    Ok(Some((run, part)))
}

fn write_block(out: &mut impl Write, bytes: &[u8]) -> Result<()> {
    out.write_all(&bytes.len().to_ne_bytes())?;
    Ok(out.write_all(bytes)?)
}

fn read_block(input: &mut impl Read) -> Result<Vec<u8>> {
    let mut length = 0usize.to_ne_bytes();
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

struct Sending<'a, W>(&'a mut W, &'a Part);

impl<W: Write> EachTable for Sending<'_, W> {
    fn visit<T: InPart>(&mut self) -> Result<()> {
        for rows in [&T::of(self.1).settled, &T::of(self.1).provisional] {
            let mut bytes = Vec::new();
            if !rows.is_empty() {
                let mut writer = StreamWriter::try_new(&mut bytes, &T::schema())?;
                writer.write(&T::batch(rows, "")?)?;
                writer.finish()?;
            }
            write_block(self.0, &bytes)?;
        }
        Ok(())
    }
}

struct Receiving<'a, R>(&'a mut R, &'a mut Part);

impl<R: Read> EachTable for Receiving<'_, R> {
    fn visit<T: InPart>(&mut self) -> Result<()> {
        let table = T::of_mut(self.1);
        for rows in [&mut table.settled, &mut table.provisional] {
            let bytes = read_block(self.0)?;
            if !bytes.is_empty() {
                for batch in StreamReader::try_new(&bytes[..], None)? {
                    rows.extend(T::decode(&batch?)?);
                }
            }
        }
        Ok(())
    }
}
