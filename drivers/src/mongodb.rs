//! MongoDB. A client sends what only a primary serves to the one that its node names, and stays
//! with that until it fails, as a client that has missed a failover does.

use std::{net::SocketAddr, time::Instant};

use landfall_checker::Model;
use mongodb::{
    ClientSession, Collection,
    bson::{Bson, Document, doc},
    error::{Error, ErrorKind, NO_WRITES_PERFORMED},
    options::{self, Acknowledgment, ClientOptions, Credential, TlsOptions, WriteConcern},
    results::UpdateResult,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    BuiltIn, CallError, Client, Driver, Endpoint, Request,
    background::{Connected, Tasks},
    secrets::cut,
    transactions::{self, Transaction, is_transactional},
};

const COLLECTION: &str = "landfall";
/// NotWritablePrimary, NotPrimaryNoSecondaryOk and NotPrimaryOrSecondary come before a command is run.
const REFUSALS: [i32; 3] = [10107, 13435, 13436];
const NAMESPACE_EXISTS: i32 = 48;
/// NoSuchTransaction and WriteConflict.
const ABORTS: [i32; 2] = [251, 112];

/// MongoDB. The leader is the primary of the highest term. A refusal as not primary, an aborted
/// transaction, a `cas` that matches nothing and any error before a commit is sent are definite.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// By default 27017.
    port: u16,
    /// The driver makes the collection `landfall` there. By default `landfall`.
    database: String,
    /// By default `linearizable`, or `snapshot` in transactions. Outside a transaction, the
    /// client's own node answers `majority` and `local`.
    read_concern: Option<ReadConcern>,
    /// A number of nodes, or a name. By default `majority`.
    write_concern: Nodes,
    /// Whether those nodes must have synced the write. By default as the server is set.
    journal: Option<bool>,
    /// Lets the client library send reads, writes and commits again, as it does by default
    /// elsewhere.
    retries: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ReadConcern {
    Local,
    Majority,
    Linearizable,
    Snapshot,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`write_concern` is a number from 1, \"majority\", or a tag set's name"
)]
enum Nodes {
    Count(std::num::NonZeroU32),
    Named(String),
}

impl Default for Options {
    fn default() -> Self {
        let (database, write_concern) = ("landfall".into(), Nodes::Named("majority".into()));
        Self {
            port: 27017,
            database,
            read_concern: None,
            write_concern,
            journal: None,
            retries: false,
        }
    }
}

impl BuiltIn<Options> {
    fn read_concern(&self) -> ReadConcern {
        let strongest = if is_transactional(self.model) {
            ReadConcern::Snapshot
        } else {
            ReadConcern::Linearizable
        };
        self.options.read_concern.unwrap_or(strongest)
    }

    fn write_concern(&self) -> WriteConcern {
        let nodes = match self.options.write_concern.clone() {
            Nodes::Count(count) => Acknowledgment::from(count.get()),
            Nodes::Named(name) => name.into(),
        };
        WriteConcern::builder().w(nodes).journal(self.options.journal).build()
    }
}

impl Driver for BuiltIn<Options> {
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client> {
        Box::new(NodeClient {
            driver: self.clone(),
            endpoint: endpoint.clone(),
            own: None,
            primary: None,
            abandoned: None,
        })
    }

    fn serves(&self, model: Model) -> bool {
        is_transactional(model)
            || matches!(model, Model::Register | Model::CasRegister | Model::Set | Model::SetFull)
    }

    fn reads_only_on_leader(&self) -> bool {
        is_transactional(self.model) || self.read_concern() == ReadConcern::Linearizable
    }

    fn has_own_reads(&self) -> bool {
        self.reads_only_on_leader()
    }
}

type Link = Connected<Server>;

struct Server {
    library: mongodb::Client,
    /// It is in no replica set, so it has no linearizable reads, and needs none.
    is_standalone: bool,
}

struct NodeClient {
    driver: BuiltIn<Options>,
    endpoint: Endpoint,
    own: Option<Link>,
    primary: Option<Link>,
    /// The session of a transaction whose link was given up. It would hold its locks for a minute.
    abandoned: Option<Document>,
}

#[derive(Clone, Copy, PartialEq)]
enum To {
    Own,
    Primary,
}

/// The steps of one operation, in a transaction or not.
struct Steps<'a> {
    link: &'a Link,
    driver: &'a BuiltIn<Options>,
    deadline: Instant,
    /// That of a read outside a transaction.
    read_concern: ReadConcern,
    transaction: Option<ClientSession>,
}

impl NodeClient {
    fn connect(&self, address: SocketAddr) -> Result<Link, CallError> {
        let (login, timeout) = (self.driver.login(&self.endpoint)?, self.endpoint.timeout);
        let host = options::ServerAddress::Tcp {
            host: address.ip().to_string(),
            port: Some(address.port()),
        };
        let mut options =
            ClientOptions::builder().hosts(vec![host]).direct_connection(true).build();
        (options.retry_reads, options.retry_writes) =
            (Some(self.driver.options.retries), Some(self.driver.options.retries));
        // The library's own error says why it found no server.
        options.server_selection_timeout = Some(timeout.mul_f32(0.9));
        let user = login.user_or("admin").to_owned();
        options.credential = login
            .password
            .map(|password| Credential::builder().username(user).password(password).build());
        options.tls = login.tls.map(|tls| {
            let identity = tls.identity.map(|it| it.path);
            TlsOptions::builder()
                .ca_file_path(tls.ca.path)
                .cert_key_file_path(identity)
                .build()
                .into()
        });
        Connected::open(Tasks::Always, timeout, async {
            let client =
                mongodb::Client::with_options(options).map_err(|error| describe(&error))?;
            let hello = client.database("admin").run_command(doc! { "hello": 1 }).await;
            let hello = hello.map_err(|error| describe(&error))?;
            let is_standalone =
                !["setName", "isreplicaset", "msg"].iter().any(|it| hello.contains_key(it));
            Ok(Server { library: client, is_standalone })
        })
    }

    /// A link is given up after any error but a refusal of the workload's own making.
    fn send<T>(
        &mut self,
        to: To,
        work: impl FnOnce(&mut Steps) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let own = self.endpoint.at(self.driver.options.port);
        let link = match if to == To::Own { self.own.take() } else { self.primary.take() } {
            Some(link) => link,
            None if to == To::Own => self.connect(own)?,
            None => {
                let hello = self.hello()?;
                let address = match (hello.get_bool("isWritablePrimary"), hello.get_str("primary"))
                {
                    (Ok(true), _) => own,
                    (_, Ok(named)) => self.endpoint.member_at(named, own.port())?,
                    _ => return Err(CallError::definite("its node knows of no primary")),
                };
                self.connect(address)?
            }
        };
        let (driver, deadline) = (&self.driver, Instant::now() + self.endpoint.timeout);
        let mut steps = Steps {
            link: &link,
            driver,
            deadline,
            read_concern: if link.client.is_standalone {
                ReadConcern::Local
            } else {
                driver.read_concern()
            },
            transaction: None,
        };
        if let Some(id) = self.abandoned.clone().filter(|_| to == To::Primary) {
            let kill = link.client.library.database("admin");
            // Any answer will do, since a new primary has no such transaction.
            let killed = link
                .wait(deadline, async { kill.run_command(doc! { "killSessions": [id] }).await });
            self.abandoned = killed.map(|_| None).map_err(CallError::before_the_write)?;
        }
        let result = work(&mut steps);
        let session = steps.transaction.take().map(|session| session.id().clone());
        let is_conflict = |error: &CallError| {
            error.is_definite()
                && ABORTS.iter().any(|code| error.message.starts_with(&format!("{code} ")))
        };
        if result.as_ref().err().is_none_or(is_conflict) {
            *(if to == To::Own { &mut self.own } else { &mut self.primary }) = Some(link);
        } else if session.is_some() {
            self.abandoned = session;
        }
        result
    }

    fn hello(&mut self) -> Result<Document, CallError> {
        self.send(To::Own, |steps| steps.command("admin", doc! { "hello": 1 }))
            .map_err(CallError::before_the_write)
    }
}

impl Client for NodeClient {
    fn ready(&mut self) -> Result<(), CallError> {
        let hello = self.hello()?;
        let is_set = |field| hello.get_bool(field).unwrap_or(false);
        match is_set("isWritablePrimary")
            || (is_set("secondary")
                && hello.get("primary").is_some_and(|it| Some(it) != hello.get("me")))
        {
            true => Ok(()),
            false => Err(CallError::definite("it is no primary, and follows none")),
        }
    }

    /// Transactions that each make the collection would conflict.
    fn prepare(&mut self, _: &[String]) -> Result<(), CallError> {
        self.send(To::Primary, |steps| {
            let database = steps.link.client.library.database(&steps.driver.options.database);
            let create =
                database.create_collection(COLLECTION).write_concern(steps.driver.write_concern());
            match steps.link.wait(steps.deadline, async { create.await })? {
                Err(error) if code_of(&error) != Some(NAMESPACE_EXISTS) => {
                    Err(CallError::unknown(describe(&error)))
                }
                _ => Ok(()),
            }
        })
    }

    /// An election's id ends with its term.
    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        let hello = self.hello()?;
        let id = hello.get_object_id("electionId").map(|id| id.bytes()).unwrap_or_default();
        let term = id.last_chunk().copied().map_or(0, u64::from_be_bytes);
        Ok(hello.get_bool("isWritablePrimary").unwrap_or(false).then_some(term))
    }

    fn call(&mut self, request: &Request) -> Result<Value, CallError> {
        let (Request { op_type, key, input }, model) = (request, self.driver.model);
        match op_type.as_str() {
            _ if is_transactional(model) => self.send(To::Primary, |steps| steps.transact(request)),
            "add" => self
                .send(To::Primary, |steps| steps.append(key, &input.to_string()))
                .map(|()| Value::Null),
            // A write that matches nothing is no linearizable read, so it says nothing of the value.
            "cas" => match self.send(To::Primary, |steps| steps.swap(key, input))? {
                true => Ok(true.into()),
                false => Err(CallError::definite("no document matched")),
            },
            "read" if !self.driver.reads_only_on_leader() => {
                self.send(To::Own, |steps| transactions::perform(steps, model, request))
            }
            _ => self.send(To::Primary, |steps| transactions::perform(steps, model, request)),
        }
    }

    fn read_own(&mut self, read: &Request) -> Result<Value, CallError> {
        self.send(To::Own, |steps| {
            steps.read_concern = ReadConcern::Local;
            transactions::perform(steps, steps.driver.model, read)
        })
    }
}

impl Steps<'_> {
    fn collection(&self) -> Collection<Document> {
        self.link.client.library.database(&self.driver.options.database).collection(COLLECTION)
    }

    /// The library sends such a command once.
    fn command(&mut self, database: &str, command: Document) -> Result<Document, CallError> {
        let (Self { link, driver, deadline, transaction, .. }, name) = (self, database);
        let database = link.client.library.database(name);
        let send = async {
            let command = database.run_command(command);
            match transaction {
                Some(session) => command.session(session).await,
                None => command.await,
            }
        };
        link.wait(*deadline, send)?.map_err(|error| classify(&error, driver))
    }

    fn update(
        &mut self,
        filter: Document,
        change: Document,
        upsert: bool,
    ) -> Result<UpdateResult, CallError> {
        let (collection, Self { link, driver, deadline, transaction, .. }) =
            (self.collection(), self);
        let send = async {
            let update = collection.update_one(filter, change).upsert(upsert);
            match transaction {
                Some(session) => update.session(session).await,
                None => update.write_concern(driver.write_concern()).await,
            }
        };
        link.wait(*deadline, send)?.map_err(|error| classify(&error, driver))
    }

    fn swap(&mut self, key: &str, pair: &Value) -> Result<bool, CallError> {
        let [old, new] = [0, 1].map(|side| vec![pair[side].to_string()]);
        Ok(match pair[0].is_null() {
            true => self
                .update(doc! { "_id": key }, doc! { "$setOnInsert": { "items": new } }, true)?
                .upserted_id
                .is_some(),
            false => {
                self.update(
                    doc! { "_id": key, "items": old },
                    doc! { "$set": { "items": new } },
                    false,
                )?
                .matched_count
                    > 0
            }
        })
    }

    fn transact(&mut self, request: &Request) -> Result<Value, CallError> {
        let (link, driver, deadline) = (self.link, self.driver, self.deadline);
        let begin = async {
            let mut session = link.client.library.start_session().causal_consistency(false).await?;
            let start = session.start_transaction().read_concern(driver.read_concern().into());
            start.write_concern(driver.write_concern()).await.map(|()| session)
        };
        let output = link.wait(deadline, begin).and_then(|session| {
            self.transaction = Some(session.map_err(|error| classify(&error, driver))?);
            transactions::perform(self, driver.model, request)
        });
        let output = output.map_err(CallError::before_the_write)?;
        self.commit().map(|()| output)
    }

    /// The library's own commit is sent again whatever its options say.
    fn commit(&mut self) -> Result<(), CallError> {
        let Self { link, driver, deadline, .. } = *self;
        if let Some(session) = self.transaction.as_mut().filter(|_| driver.options.retries) {
            let committed = link.wait(deadline, async { session.commit_transaction().await })?;
            return committed.map_err(|error| CallError::unknown(describe(&error)));
        }
        let concern = mongodb::bson::serialize_to_bson(&driver.write_concern())
            .map_err(CallError::definite)?;
        let answer =
            self.command("admin", doc! { "commitTransaction": 1, "writeConcern": concern })?;
        answer
            .get("writeConcernError")
            .map_or(Ok(()), |error| Err(CallError::unknown(cut(error, 200))))
    }
}

impl Transaction for Steps<'_> {
    fn get(&mut self, key: &str) -> Result<Option<String>, CallError> {
        let (collection, Self { link, driver, deadline, read_concern, transaction }) =
            (self.collection(), self);
        let send = async {
            let find = collection.find_one(doc! { "_id": key });
            match transaction {
                Some(session) => find.session(session).await,
                None => find.read_concern((*read_concern).into()).await,
            }
        };
        let found = link.wait(*deadline, send)?.map_err(|error| classify(&error, driver))?;
        Ok(found.map(|found| {
            let text = |item: &Bson| item.as_str().map_or_else(|| item.to_string(), String::from);
            found.get_array("items").map_or_else(
                |_| found.to_string(),
                |items| Vec::from_iter(items.iter().map(text)).join(","),
            )
        }))
    }

    fn put(&mut self, key: &str, text: &str) -> Result<(), CallError> {
        self.update(doc! { "_id": key }, doc! { "$set": { "items": [text] } }, true).map(drop)
    }

    fn append(&mut self, key: &str, item: &str) -> Result<(), CallError> {
        self.update(doc! { "_id": key }, doc! { "$push": { "items": item } }, true).map(drop)
    }
}

impl From<ReadConcern> for options::ReadConcern {
    fn from(level: ReadConcern) -> Self {
        match level {
            ReadConcern::Local => Self::local(),
            ReadConcern::Majority => Self::majority(),
            ReadConcern::Linearizable => Self::linearizable(),
            ReadConcern::Snapshot => Self::snapshot(),
        }
    }
}

fn code_of(error: &Error) -> Option<i32> {
    if let ErrorKind::Command(command) = &*error.kind { Some(command.code) } else { None }
}

/// With retries, a refusal says nothing of the attempt before it.
fn classify(error: &Error, driver: &BuiltIn<Options>) -> CallError {
    let is_refusal =
        code_of(error).is_some_and(|code| REFUSALS.contains(&code) || ABORTS.contains(&code));
    let lacks_concern = error
        .server_response()
        .is_some_and(|it| matches!(it.get("writeConcernError"), Ok(Some(_))));
    match is_refusal
        && !lacks_concern
        && (!driver.options.retries || error.contains_label(NO_WRITES_PERFORMED))
    {
        true => CallError::definite(describe(error)),
        false => CallError::unknown(describe(error)),
    }
}

fn describe(error: &Error) -> String {
    match &*error.kind {
        ErrorKind::Command(it) => {
            format!("{} {}: {}", it.code, it.code_name, cut(&it.message, 160))
        }
        other => cut(other, 400),
    }
}
