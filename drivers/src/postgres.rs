//! PostgreSQL. Every operation is one transaction, so all that goes wrong before its COMMIT is sent
//! is a definite failure.

use std::error::Error as _;

use landfall_checker::Model;
use serde::Deserialize;
use serde_json::Value;
use tokio::{runtime::Runtime, time::timeout};
use tokio_postgres::{Config, Error, NoTls, Row, error::SqlState, types::Type};

use crate::{CallError, Client, Driver, Endpoint, Request, stored_value};

const TABLES: &str =
    "CREATE TABLE IF NOT EXISTS landfall (key text PRIMARY KEY, value text NOT NULL);
    CREATE TABLE IF NOT EXISTS landfall_sets (key text, element text, PRIMARY KEY (key, element))";
const READ: &str = "SELECT value FROM landfall WHERE key = $1";
const WRITE: &str =
    "INSERT INTO landfall VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2";
const APPEND: &str = "INSERT INTO landfall VALUES ($1, $2)
    ON CONFLICT (key) DO UPDATE SET value = landfall.value || ',' || $2";
const CREATE: &str = "INSERT INTO landfall VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING key";
const SWAP: &str = "UPDATE landfall SET value = $2 WHERE key = $1 AND value = $3 RETURNING key";
const ADD: &str = "INSERT INTO landfall_sets VALUES ($1, $2)";
const ELEMENTS: &str = "SELECT element FROM landfall_sets WHERE key = $1";

#[derive(Clone)]
pub struct Postgres {
    pub options: Options,
    pub model: Model,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    port: u16,
    user: String,
    database: String,
    isolation: Isolation,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Default for Options {
    fn default() -> Self {
        let (user, database) = ("postgres".into(), "postgres".into());
        Self { port: 5432, user, database, isolation: Isolation::Serializable }
    }
}

impl Driver for Postgres {
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client> {
        Box::new(NodeClient { postgres: self.clone(), endpoint: endpoint.clone(), connected: None })
    }

    fn serves(&self, model: Model) -> bool {
        use Model::{CasRegister, ListAppend, Register, RwRegister, Set, SetFull};
        matches!(model, Register | CasRegister | Set | SetFull | ListAppend | RwRegister)
    }

    fn writes_only_on_leader(&self) -> bool {
        true
    }
}

struct NodeClient {
    postgres: Postgres,
    endpoint: Endpoint,
    connected: Option<Connected>,
}

struct Connected {
    client: tokio_postgres::Client,
    /// The runtime has no thread of its own. Dropping it closes the connection.
    runtime: Runtime,
    /// A server becomes a standby only by a restart, which ends the connection.
    is_known_primary: bool,
}

struct Transaction<'a> {
    client: &'a tokio_postgres::Client,
    model: Model,
}

impl NodeClient {
    fn connect(&self) -> Result<Connected, String> {
        let Options { port, user, database, .. } = &self.postgres.options;
        let mut config = Config::new();
        config.hostaddr(self.endpoint.ip).port(*port).user(user).dbname(database);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let connecting = async { timeout(self.endpoint.timeout, config.connect(NoTls)).await };
        let connected = runtime.block_on(connecting).map_err(|_| "no connection in time")?;
        let (client, connection) = connected.map_err(|error| describe(&error))?;
        runtime.spawn(connection);
        Ok(Connected { client, runtime, is_known_primary: false })
    }

    fn transact<T>(
        &mut self,
        isolation: Isolation,
        work: impl AsyncFnOnce(Transaction) -> Result<T, Error>,
    ) -> Result<T, CallError> {
        let connected = self.connected.take().map_or_else(|| self.connect(), Ok);
        let connected = connected.map_err(CallError::definite)?;
        let (Connected { client, runtime, .. }, model) = (&connected, self.postgres.model);
        let (mut is_committing, mut is_idle) = (false, false);
        let attempt = async {
            let result = match client.batch_execute(isolation.begin()).await {
                Ok(()) => work(Transaction { client, model }).await,
                Err(error) => Err(error),
            };
            is_committing = result.is_ok();
            let end = client.batch_execute(if is_committing { "COMMIT" } else { "ROLLBACK" }).await;
            is_idle = end.as_ref().err().is_none_or(is_abort);
            result.and_then(|result| end.map(|()| result))
        };
        let ended = runtime.block_on(async { timeout(self.endpoint.timeout, attempt).await });
        self.connected = is_idle.then_some(connected);
        let (is_abort, message) = match ended {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) => (is_abort(&error), describe(&error)),
            Err(_) => (false, "timed out".into()),
        };
        // A COMMIT that reports an IO error can have been made durable all the same.
        let is_definite = is_abort || !is_committing;
        Err(if is_definite { CallError::definite(message) } else { CallError::unknown(message) })
    }

    /// A standby refuses SERIALIZABLE, because a snapshot of several keys can show a state that no
    /// serial order has. A snapshot of one key cannot, so there REPEATABLE READ is as strong.
    fn isolation_for(&mut self, request: &Request) -> Result<Isolation, CallError> {
        let asked = self.postgres.options.isolation;
        let is_known_primary = self.connected.as_ref().is_some_and(|it| it.is_known_primary);
        if asked != Isolation::Serializable || is_known_primary || !reads_one_key(request) {
            return Ok(asked);
        }
        let is_standby =
            self.query_server("SELECT pg_is_in_recovery()::text")?.as_deref() == Some("true");
        self.connected.iter_mut().for_each(|connected| connected.is_known_primary = !is_standby);
        Ok(if is_standby { Isolation::RepeatableRead } else { asked })
    }

    /// A question about the server, which changes nothing whatever its outcome.
    fn query_server(&mut self, query: &str) -> Result<Option<String>, CallError> {
        let rows =
            self.transact(Isolation::ReadCommitted, async |txn| txn.column(query, &[]).await);
        rows.map(|mut rows| rows.pop()).map_err(|error| CallError::definite(error.message))
    }
}

impl Client for NodeClient {
    fn ready(&mut self) -> Result<(), CallError> {
        self.transact(Isolation::ReadCommitted, async |_| Ok(()))
    }

    fn prepare(&mut self, _: &[String]) -> Result<(), CallError> {
        self.transact(Isolation::ReadCommitted, async |txn| txn.client.batch_execute(TABLES).await)
    }

    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        // The name of the file being written begins with the timeline. The control file's lags behind
        // a promotion until the next checkpoint has ended.
        const TIMELINE: &str =
            "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) WHERE NOT pg_is_in_recovery()";
        Ok(self
            .query_server(TIMELINE)?
            .and_then(|timeline| u64::from_str_radix(&timeline, 16).ok()))
    }

    fn call(&mut self, request: &Request) -> Result<Value, CallError> {
        let isolation = self.isolation_for(request)?;
        let output = self.transact(isolation, async |txn| txn.perform(request).await)?;
        output.ok_or_else(|| CallError::unsupported(request))
    }
}

impl Transaction<'_> {
    async fn perform(
        &self,
        Request { op_type, key, input }: &Request,
    ) -> Result<Option<Value>, Error> {
        let text = input.to_string();
        Ok(Some(match (self.model, op_type.as_str()) {
            (Model::Set | Model::SetFull, "read") => {
                let elements = self.column(ELEMENTS, &[key]).await?;
                elements.iter().map(|element| stored_value(element.as_bytes())).collect()
            }
            (_, "read") => self.read(key).await?,
            (_, "write") => self.column(WRITE, &[key, &text]).await.map(|_| Value::Null)?,
            (_, "add") => self.column(ADD, &[key, &text]).await.map(|_| Value::Null)?,
            (_, "cas") => {
                let [old, new] = [0, 1].map(|side| input[side].to_string());
                let changed = match input[0].is_null() {
                    true => self.column(CREATE, &[key, &new]).await?,
                    false => self.column(SWAP, &[key, &new, &old]).await?,
                };
                (!changed.is_empty()).into()
            }
            (_, "txn") => return self.take_steps(input).await,
            _ => return Ok(None),
        }))
    }

    async fn take_steps(&self, steps: &Value) -> Result<Option<Value>, Error> {
        let mut taken = steps.clone();
        for step in taken.as_array_mut().into_iter().flatten() {
            let Some([verb, Value::String(key), value]) =
                step.as_array_mut().map(|all| &mut all[..])
            else {
                return Ok(None);
            };
            match verb.as_str() {
                Some("r") => *value = self.read(key).await?,
                Some("w") => drop(self.column(WRITE, &[key, &value.to_string()]).await?),
                Some("append") => drop(self.column(APPEND, &[key, &value.to_string()]).await?),
                _ => return Ok(None),
            }
        }
        Ok(Some(taken))
    }

    async fn read(&self, key: &str) -> Result<Value, Error> {
        let text = self.column(READ, &[key]).await?.pop();
        Ok(match self.model {
            Model::ListAppend => stored_value(format!("[{}]", text.unwrap_or_default()).as_bytes()),
            _ => text.map_or(Value::Null, |text| stored_value(text.as_bytes())),
        })
    }

    /// The first column of each row. Values travel as parameters, never as part of the statement.
    async fn column(&self, statement: &str, values: &[&str]) -> Result<Vec<String>, Error> {
        let parameters = Vec::from_iter(values.iter().map(|value| (value as _, Type::TEXT)));
        let rows = self.client.query_typed(statement, &parameters).await?;
        rows.iter().map(|row: &Row| row.try_get(0)).collect()
    }
}

impl Isolation {
    fn begin(self) -> &'static str {
        match self {
            Self::ReadCommitted => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Self::RepeatableRead => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            Self::Serializable => "BEGIN ISOLATION LEVEL SERIALIZABLE",
        }
    }
}

fn reads_one_key(Request { op_type, input, .. }: &Request) -> bool {
    let reads_the_first_key = |step: &Value| step[0] == "r" && step[1] == input[0][1];
    match input.as_array().filter(|_| op_type == "txn") {
        Some(steps) => steps.iter().all(reads_the_first_key),
        None => op_type == "read",
    }
}

fn is_abort(error: &Error) -> bool {
    let aborts = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];
    error.code().is_some_and(|code| aborts.contains(code))
}

fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => format!("{} {}", error.code().code(), error.message()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
