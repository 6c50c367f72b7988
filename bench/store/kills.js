import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

export const STEPS = 2
const STARTED_AHEAD = 2
export const LONGEST_DELAY = 8
const KINDS = ['order', 'event', 'step']
const PATIENCE = 30_000

/**
 * Kills one victim after another, lets a last one finish their work, and resolves to a tally for each kind of effect.
 * `query` runs SQL on the victims' database, and resolves to the rows.
 */
export async function killRepeatedly({ name, location, query }, script, kills) {
  await query('CREATE TABLE effects (kind text, request integer, detail text)')
  const tallies = Object.fromEntries(KINDS.map((kind) => [kind, { underFire: 0, repeats: 0 }]))
  /** The first answer to each request, by its number. */
  const receipts = []
  let changedAnswers = 0

  async function killAtWork(victim) {
    const idle = new Set(KINDS)
    victim.lines.on('line', (line) => {
      const [kind, replayed, request, receipt] = line.split(' ')
      if (kind === 'order') {
        receipts[request] ??= receipt
        if (receipts[request] !== receipt) changedAnswers++
      }
      tallies[kind][replayed === 'true' ? 'repeats' : 'underFire']++
      if (replayed === 'true' || !idle.delete(kind) || idle.size > 0) return
      setTimeout(victim.kill, Math.random() * LONGEST_DELAY)
    })
    // As a client would, it repeats the request that got no answer. It repeats the last one that did, too.
    victim.begin(Math.max(receipts.length - 1, 0))
    const overdue = setTimeout(victim.kill, PATIENCE)
    const [code, signal] = await victim.closed.finally(() => clearTimeout(overdue))
    if (signal !== 'SIGKILL') throw new Error(`A victim on ${name} ended by itself, with ${signal ?? code}`)
    if (idle.size > 0) throw new Error(`A victim on ${name} committed no new ${[...idle].join(' or ')}`)
  }

  const start = () => startVictim(script, [name, location, STEPS])
  const victims = Array.from({ length: STARTED_AHEAD }, start)
  try {
    for (let killed = 0; killed < kills; killed++) {
      victims.push(start())
      await killAtWork(victims[0])
      victims.shift()
      await endLeases(query)
    }
    victims[0].begin('none')
    const deadline = performance.now() + PATIENCE
    while ((await hasWorkLeft(query)) && performance.now() < deadline) await sleep(50)
  } finally {
    for (const victim of victims) victim.kill()
    await Promise.all(victims.map(({ closed }) => closed))
  }

  const audits = audit(await query('SELECT * FROM effects'), receipts)
  audits.order.duplicated += changedAnswers
  return Object.fromEntries(KINDS.map((kind) => [kind, { ...tallies[kind], ...audits[kind] }]))
}

function startVictim(script, args) {
  const child = spawn(process.execPath, [script, ...args], { env: {}, stdio: ['pipe', 'pipe', 'inherit'] })
  // One that has died is reported by its exit.
  child.stdin.on('error', () => {})
  return {
    lines: createInterface(child.stdout),
    closed: once(child, 'close'),
    begin: (request) => child.stdin.write(`${request}\n`),
    kill: () => child.kill('SIGKILL'),
  }
}

/** Stands in for the wait. Every lease belongs to a dead process, and only its end is moved. */
async function endLeases(query) {
  await query('UPDATE lameduck_relay SET until = 0')
  await query("UPDATE lameduck_jobs SET due_at = 0 WHERE name = 'ship' AND due_at > 0 AND state = 'running'")
}

async function hasWorkLeft(query) {
  const left = "SELECT 1 FROM lameduck_outbox UNION ALL SELECT 1 FROM lameduck_jobs WHERE state <> 'done' LIMIT 1"
  return (await query(left)).length > 0
}

/** A request that was answered, or left any trace, must have each of its effects exactly once. */
function audit(effects, receipts) {
  const counts = new Map()
  for (const { kind, request, detail } of effects) {
    const isAnswered = kind === 'order' && detail === (receipts[request] ?? detail)
    for (const name of [`${kind} ${request} ${kind === 'step' ? detail : ''}`, isAnswered && `answer ${request}`]) {
      counts.set(name, (counts.get(name) ?? 0) + 1)
    }
  }
  const requests = [...new Set([...receipts.keys(), ...effects.map(({ request }) => request)])]
  const judge = (kind, details) => {
    const found = requests.flatMap((request) => details.map((detail) => counts.get(`${kind} ${request} ${detail}`)))
    return {
      expected: found.length,
      lost: found.filter((count) => !count).length,
      duplicated: found.filter((count) => count > 1).length,
    }
  }
  return {
    order: { ...judge('order', ['']), lost: requests.filter((request) => !counts.has(`answer ${request}`)).length },
    event: judge('event', ['']),
    step: judge('step', [...Array(STEPS).keys()]),
  }
}
