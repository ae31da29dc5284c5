//! An event-sourced bank under tokio. Commands become events in a log, a projection folds the log
//! into balances, and Ctrl-C or the last command shuts both down cleanly.
//!
//! `cargo run --example event_sourcing -- FOLDER`. Run it again: the balances carry on.

use std::collections::BTreeMap;

use logweir::codec::{Json, Utf8};
use logweir::{
    BoxError, Broker, ConsumerConfig, Error, Result, Topic, TopicConfig, TopicPartition,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Event {
    Deposited(u64),
    Withdrew(u64),
}

/// What the events below `end` add up to.
#[derive(Default)]
struct Balances {
    by_account: BTreeMap<String, u64>,
    end: u64,
}

impl Balances {
    /// The account's balance after the event, unless it would be overdrawn.
    fn after(&self, account: &str, event: Event) -> Option<u64> {
        let balance = self.by_account.get(account).copied().unwrap_or(0);
        match event {
            Event::Deposited(amount) => balance.checked_add(amount),
            Event::Withdrew(amount) => balance.checked_sub(amount),
        }
    }
}

#[derive(Clone)]
struct Bank {
    broker: Broker,
    events: Topic<String, Event>,
    balances: watch::Receiver<Balances>,
}

impl Bank {
    fn log(&self) -> TopicPartition {
        TopicPartition::new(self.events.name(), 0)
    }

    /// Records the event durably, or returns `false` if the account cannot bear it.
    async fn command(&mut self, account: &str, event: Event) -> Result<bool, BoxError> {
        loop {
            let end = self.broker.offsets(&self.log())?.end;
            let (is_allowed, end) = {
                let balances = self.balances.wait_for(|seen| seen.end >= end).await?;
                (balances.after(account, event).is_some(), balances.end)
            };
            if !is_allowed {
                return Ok(false);
            }
            // The decision stands only if no other command has come in between.
            let mut transaction = self.broker.transaction();
            transaction.expect_end(&self.log(), end)?;
            transaction.send(self.events.record(&account.into(), &event)?)?;
            match async { transaction.commit_async()?.await }.await {
                Ok(_) => return Ok(true),
                Err(Error::Conflict { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Replays the log from its start, then follows it until told to stop and caught up.
    async fn project(
        self,
        balances: watch::Sender<Balances>,
        mut stop: oneshot::Receiver<()>,
    ) -> Result<(), BoxError> {
        let mut consumer = self.broker.consumer_with(ConsumerConfig::default())?;
        consumer.assign([self.log()])?;
        loop {
            // A poll that loses the race is dropped, which loses no message.
            let messages = tokio::select! {
                biased;
                messages = consumer.poll_async() => messages?,
                _ = &mut stop => return Ok(()),
            };
            for message in &messages {
                let account = self.events.key(message)?.ok_or("an event has no account")?;
                let event = self.events.value(message)?.ok_or("an event is empty")?;
                let balance = balances.borrow().after(&account, event);
                let balance = balance.ok_or("the log overdraws an account")?;
                balances.send_modify(|balances| {
                    balances.by_account.insert(account, balance);
                    balances.end = message.offset() + 1;
                });
            }
        }
    }
}

async fn customer(mut bank: Bank, account: &'static str) -> Result<(), BoxError> {
    for event in [
        Event::Deposited(100),
        Event::Withdrew(70),
        Event::Withdrew(500),
    ] {
        let is_done = bank.command(account, event).await?;
        println!(
            "{account}: {event:?} {}",
            if is_done { "recorded" } else { "refused" }
        );
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = std::env::args_os()
        .nth(1)
        .ok_or("usage: event_sourcing FOLDER")?;
    // Opening, creating topics and closing wait for the disk, so they stay off the executor.
    let broker = spawn_blocking(|| {
        let broker = Broker::open(folder)?;
        broker
            .ensure_topic("events", TopicConfig::new(1))
            .map(|()| broker)
    });
    let (publish, balances) = watch::channel(Balances::default());
    let bank = Bank {
        broker: broker.await??,
        events: Topic::new("events", Utf8, Json),
        balances,
    };
    let (stop, stopped) = oneshot::channel();
    let projection = tokio::spawn(bank.clone().project(publish, stopped));

    let accounts = ["savings", "current", "holiday"];
    let mut customers = JoinSet::from_iter(accounts.map(|account| customer(bank.clone(), account)));
    loop {
        tokio::select! {
            served = customers.join_next() => match served {
                Some(outcome) => outcome??,
                None => break,
            },
            _ = tokio::signal::ctrl_c() => break,
        }
    }

    // A command that is cancelled here is in the log whole, or not at all.
    customers.shutdown().await;
    let broker = bank.broker.clone();
    spawn_blocking(move || broker.flush()).await??;
    drop(stop);
    projection.await??;
    println!("balances: {:?}", bank.balances.borrow().by_account);
    Ok(spawn_blocking(move || bank.broker.close()).await??)
}
