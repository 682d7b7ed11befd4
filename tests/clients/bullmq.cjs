// Node's bullmq package, for the drill. Each line in is `[function, argument]`; each line out is
// its result.
const readline = require("node:readline");
const { FlowProducer, Queue } = require("bullmq");
const Redis = require("ioredis");

const queueName = process.argv[2];
const connection = new Redis(process.env.REDIS_URL.trim());
const queue = new Queue(queueName, { connection });
const flows = new FlowProducer({ connection });

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const functions = {
  add: async (jobs) => (await queue.addBulk(jobs)).length,

  addFlow: async (children) => {
    const jobs = children.map((data) => ({ name: "child", queueName, data }));
    return (await flows.add({ name: "parent", queueName, children: jobs })).job.id;
  },

  repeat: async (options) => (await queue.upsertJobScheduler("repeated", options)).id,

  expireLock: (id) => connection.del(`${queue.toKey(id)}:lock`),

  job: async (id) => {
    // The state first, so that the fields are no older than it.
    const state = await queue.getJobState(id);
    return { ...(await queue.getJob(id)).toJSON(), state };
  },

  audit: async () => {
    const completed = await queue.getJobs(["completed"]);
    const others = await queue.getJobs(["waiting", "prioritized", "delayed", "active", "failed"]);
    const all = [...completed, ...others];
    return {
      completed: completed.length,
      active: await queue.getActiveCount(),
      stalled: sum(all.map((job) => job.stalledCounter)),
      // A completion counts as one attempt.
      attemptsSpent: sum(all.map((job) => job.attemptsMade)) - completed.length,
      givenBack: sum(completed.map((job) => job.attemptsStarted - job.attemptsMade)),
    };
  },
};

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, argument] = JSON.parse(line);
    console.log(JSON.stringify(await functions[name](argument)));
  }
  connection.disconnect();
}

main();
