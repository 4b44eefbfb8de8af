//! Telling which of the servers that share a database are gone.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{io, mem};

use crate::database::{UPKEEP, sql};
use crate::location::DatabaseAddress;
use crate::{Error, Location, Result, SharedStore};

/// How many times in a lease's length a server renews its own and looks at the others.
pub(crate) const LOOKS_IN_A_LEASE: u32 = 10;

pub(crate) enum Presence {
    /// The servers of an SQLite file are on one machine. Each locks a file, which the system unlocks when it dies.
    Locks { folder: PathBuf, _own: File },
    /// Each server keeps changing its row. Looks are counted in place of time, so no two clocks need to agree.
    Leases(HashMap<String, Sighting>),
}

pub(crate) struct Sighting {
    beat: Option<i64>,
    looks_unchanged: u32,
}

impl Presence {
    pub(crate) fn new(location: &Location, server: &str) -> Result<Self> {
        let DatabaseAddress::Sqlite(path) = &location.0 else {
            return Ok(Self::Leases(HashMap::new()));
        };
        let mut folder = fs::canonicalize(path).map_err(Error::file(path))?;
        folder.as_mut_os_string().push("-servers");
        let own = lock_own_file(&folder, server).map_err(Error::file(&folder))?;
        Ok(Self::Locks { folder, _own: own })
    }

    /// Shows that this server is alive, and returns those of `servers` that are not.
    async fn gone(
        &mut self,
        shared: &SharedStore,
        mut servers: HashSet<String>,
    ) -> Result<HashSet<String>> {
        match self {
            Self::Locks { folder, .. } => {
                let alive = locked_files(folder).map_err(Error::file(&*folder))?;
                servers.retain(|server| !alive.contains(server));
                Ok(servers)
            }
            Self::Leases(sightings) => lapsed_leases(shared, servers, sightings).await,
        }
    }

    /// Starts every lease afresh: while the database was down, nobody could renew one.
    pub(crate) fn forgive(&mut self) {
        if let Self::Leases(sightings) = self {
            sightings.clear();
        }
    }
}

/// The file gets its name only once it is locked, or another server could clear it away.
fn lock_own_file(folder: &Path, server: &str) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let path = folder.join(server);
    let file = File::create(&path)?;
    file.lock()?;
    fs::rename(&path, path.with_extension("lock"))?;
    Ok(file)
}

/// The servers whose files are locked. The other files are cleared away.
fn locked_files(folder: &Path) -> io::Result<HashSet<String>> {
    let mut alive = HashSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let Some(server) = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".lock"))
        else {
            continue;
        };
        match File::open(&path).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => _ = fs::remove_file(&path),
            Ok(Err(TryLockError::WouldBlock)) => _ = alive.insert(server.to_owned()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) | Ok(Err(TryLockError::Error(error))) => return Err(error),
        }
    }
    Ok(alive)
}

async fn lapsed_leases(
    shared: &SharedStore,
    servers: HashSet<String>,
    sightings: &mut HashMap<String, Sighting>,
) -> Result<HashSet<String>> {
    let SharedStore {
        database,
        server: own,
        ..
    } = shared;
    let renew = sql!(
        "INSERT INTO leases (server, beat) VALUES ($1, $2) ON CONFLICT (server) DO UPDATE SET beat = excluded.beat",
        own,
        rand::random::<i64>(),
    );
    database.run_now::<()>(renew).await?;
    let mut beats: HashMap<String, Option<i64>> =
        servers.into_iter().map(|server| (server, None)).collect();
    beats.extend(
        database
            .run_now::<(String, Option<i64>)>(sql!("SELECT server, beat FROM leases"))
            .await?,
    );

    let (earlier, mut lapsed) = (mem::take(sightings), HashSet::new());
    for (server, beat) in beats {
        let unchanged = earlier
            .get(&server)
            .filter(|sighting| sighting.beat == beat);
        let looks_unchanged = unchanged.map_or(0, |sighting| sighting.looks_unchanged + 1);
        if looks_unchanged < LOOKS_IN_A_LEASE {
            sightings.insert(
                server,
                Sighting {
                    beat,
                    looks_unchanged,
                },
            );
        } else {
            database
                .run_now::<()>(sql!("DELETE FROM leases WHERE server = $1", &server))
                .await?;
            lapsed.insert(server);
        }
    }
    Ok(lapsed)
}

impl SharedStore {
    /// Marks the responses that nobody is making any more: those of servers that are gone, and those that this server
    /// could not end.
    pub(crate) async fn abandon_orphans(&self, presence: &mut Presence) -> Result<()> {
        let servers = self
            .database
            .rows::<(String,)>(
                UPKEEP,
                sql!("SELECT DISTINCT server FROM responses WHERE state = 'running'"),
            )
            .await?;
        let gone = presence
            .gone(self, servers.into_iter().map(|(server,)| server).collect())
            .await?;
        for server in gone.iter().chain([&self.server]) {
            let query = sql!(
                "SELECT id FROM responses WHERE server = $1 AND state = 'running'",
                server
            );
            let mut orphans: Vec<(String,)> = self.database.rows(UPKEEP, query).await?;
            orphans.retain(|(id,)| !self.active_responses.lock().contains_key(id));
            futures_util::future::try_join_all(orphans.iter().map(|(id,)| self.abandon(id)))
                .await?;
        }
        Ok(())
    }

    async fn abandon(&self, id: &str) -> Result<()> {
        let abandon = sql!(
            "UPDATE responses SET state = 'abandoned', expires_at = $2 WHERE id = $1 AND state = 'running'",
            id,
            self.expiry(),
        );
        if self.database.write_state(UPKEEP, abandon).await? {
            tracing::warn!(
                response = id,
                "a response was left unfinished, and now reads as failed"
            );
        }
        Ok(())
    }
}
