//! The vote and the entries, in redb. Every call blocks.

use std::collections::BTreeMap;
use std::io;

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use waxwing_storage::disk::{Disk, File, Open};

use super::backend::Backend;
use super::contents::{Change, Contents, Header};
use super::files::{DIR, LOG, LOG_DRAFT, corrupt};
use super::scratch::Scratch;
use crate::codec;
use crate::consensus::types::Entry;
use crate::consensus::wire;

const HEADER: TableDefinition<(), &[u8]> = TableDefinition::new("header");
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");

/// Reads are served from [`Contents`], so only the pages that a commit rewrites need to be cached.
const CACHE_BYTES: usize = 1 << 20;

pub(super) fn encode_header(header: &Header) -> Vec<u8> {
    codec::encode_stored(&wire::Header {
        vote: header.vote.map(Into::into),
        purged: header.purged.map(Into::into),
        committed: header.committed.map(Into::into),
    })
}

fn decode_header(bytes: &[u8]) -> io::Result<Header> {
    let header: wire::Header = codec::decode_stored(bytes)?;
    Ok(Header {
        vote: header.vote.map(Into::into),
        purged: header.purged.map(Into::into),
        committed: header.committed.map(Into::into),
    })
}

pub(super) fn encode_entry(entry: &Entry) -> Vec<u8> {
    codec::encode_stored(&wire::Entry::from(entry))
}

fn decode_entry(bytes: &[u8]) -> io::Result<Entry> {
    Ok(codec::decode_stored::<wire::Entry>(bytes)?.try_into()?)
}

pub(super) struct Database(redb::Database);

impl Database {
    pub fn format(disk: &dyn Disk) -> io::Result<()> {
        let database = Self::in_file(disk, LOG, Open::Create)?;
        database.commit(&Header::default(), [])?;
        database.close()
    }

    pub fn open(disk: &(dyn Disk + 'static)) -> io::Result<(Self, Contents)> {
        open_unless_empty(disk)?;
        let database = Self::in_file(disk, LOG, Open::Write)?;
        let contents = database.read().map_err(explain)?;
        Ok((database, contents))
    }

    pub fn read_without_writing(disk: &dyn Disk) -> io::Result<Contents> {
        let scratch = Scratch::copy_of(&*open_unless_empty(disk)?)?;
        Self::on(Box::new(scratch))?.read().map_err(explain)
    }

    /// Puts a new file that holds `contents` in the log's place, durably. A power cut leaves the old file or the new.
    pub fn replace(disk: &dyn Disk, contents: &Contents) -> io::Result<Self> {
        // A draft that failed may hold pages that a sync will never write, so its file is not used again.
        disk.remove(LOG_DRAFT)?;
        let database = match Self::write_draft(disk, contents) {
            Ok(database) => database,
            Err(error) => {
                disk.remove(LOG_DRAFT)?;
                return Err(error);
            }
        };
        disk.rename(LOG_DRAFT, LOG)?;
        disk.sync_dir(DIR)?;
        Ok(database)
    }

    /// Makes `changes` and the `header` that results from them durable, together.
    pub fn commit<'a>(&self, header: &Header, changes: impl IntoIterator<Item = &'a Change>) -> io::Result<()> {
        self.write(header, changes).map_err(explain)
    }

    pub fn close(self) -> io::Result<()> {
        self.0.close().map_err(explain)
    }

    fn write_draft(disk: &dyn Disk, contents: &Contents) -> io::Result<Self> {
        let database = Self::in_file(disk, LOG_DRAFT, Open::Create)?;
        let entries = Change::Append(contents.entries.values().cloned().collect());
        database.commit(&contents.header, [&entries])?;
        Ok(database)
    }

    fn in_file(disk: &dyn Disk, path: &str, how: Open) -> io::Result<Self> {
        Self::on(disk.open(path, how)?)
    }

    fn on(file: Box<dyn File>) -> io::Result<Self> {
        let backend = Backend::new(file)?;
        let mut builder = redb::Builder::new();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        builder.create_with_backend(backend).map(Self).map_err(explain)
    }

    fn read(&self) -> Result<Contents, redb::Error> {
        let transaction = self.0.begin_read()?;
        let header_table = transaction.open_table(HEADER)?;
        let header_row = header_table.get(())?.ok_or_else(|| corrupt("there is no header"))?;
        let header = decode_header(header_row.value())?;
        let mut entries = BTreeMap::new();
        for row in transaction.open_table(ENTRIES)?.iter()? {
            let (index, entry) = row?;
            entries.insert(index.value(), decode_entry(entry.value())?);
        }
        Ok(Contents { header, entries })
    }

    fn write<'a>(&self, header: &Header, changes: impl IntoIterator<Item = &'a Change>) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // With one phase, rot in the last commit would pass for a torn write, and be rolled back.
        transaction.set_two_phase_commit(true);
        transaction.open_table(HEADER)?.insert((), &*encode_header(header))?;
        let mut table = transaction.open_table(ENTRIES)?;
        for change in changes {
            match change {
                Change::Vote(_) => {}
                Change::Append(entries) => {
                    for entry in entries {
                        table.insert(entry.log_id.index, &*encode_entry(entry))?;
                    }
                }
                Change::Truncate(first) => table.retain_in(*first.., |_, _| false)?,
                Change::Purge(last) => table.retain_in(..=last.index, |_, _| false)?,
            }
        }
        drop(table);
        Ok(transaction.commit()?)
    }
}

/// redb would make a new database of an empty file.
fn open_unless_empty(disk: &dyn Disk) -> io::Result<Box<dyn File>> {
    let file = disk.open_uncached(LOG)?;
    if file.size()? == 0 {
        return Err(corrupt("the file is empty"));
    }
    Ok(file)
}

/// Tells damage to the file from a failure to reach it.
fn explain(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        damage @ (redb::Error::Corrupted(_) | redb::Error::UpgradeRequired(_) | redb::Error::TableDoesNotExist(_)) => {
            corrupt(damage.to_string())
        }
        other => io::Error::other(other.to_string()),
    }
}
