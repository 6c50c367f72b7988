import { contender } from '../support/contenders.js'
import { costRatio, describeMethod, FULL_PLAN, measureGenerations, QUICK_PLAN } from '../support/cpu-per-request.js'
import { atLeast } from '../support/table.js'

export const packages = ['express', 'koa', 'hono', '@hono/node-server', 'fastify', '@nestjs/core']

const FRAMEWORKS = { Express: 'express.js', Koa: 'koa.js', Hono: 'hono.js', Fastify: 'fastify.js', Nest: 'nest.js' }
const PLAN = { ...FULL_PLAN, duration: 450_000 }

export async function run({ quick }) {
  const plan = quick ? QUICK_PLAN : PLAN
  const pairs = Object.entries(FRAMEWORKS).map(([name, file]) => {
    const plain = contender(name, `frameworks/${file}`)
    return { label: name, target: atLeast(0.98), servers: [plain, { ...plain, args: ['--lameduck'] }] }
  })
  const fastify = contender('Fastify', 'frameworks/fastify.js')
  pairs.push({ label: 'Fastify, both without (noise floor)', servers: [fastify, fastify] })

  const results = await measureGenerations(
    pairs.map(({ servers }) => servers),
    plan,
  )
  // Throughput is the inverse of cost, so the plain server's cost goes on top.
  const rows = pairs.map(({ label, target }, index) => ({ label, target, ...costRatio(results[index], 0, 1) }))
  const title = 'Requests per CPU second with lameduck, against the same app without'
  const notes = [`${describeMethod(results[0], plan)} The µs are those of the app without lameduck.`]
  return [{ title, unit: 'ratio', digits: 3, rows, notes }]
}
