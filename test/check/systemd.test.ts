import { expect, test } from 'vitest'
import { readWorkloads } from '../../src/check/read.js'
import { repositoryOf } from './support.js'

const read = (t, files) => readWorkloads(repositoryOf(t, files))

test.for([
  ['', 90_000],
  ['TimeoutStopSec=20', 20_000],
  ['TimeoutStopSec = 1min 30s 5ms', 90_005],
  ['TimeoutStopSec=5\nTimeoutSec=7', 7000],
  ['TimeoutStopSec=0', Number.POSITIVE_INFINITY],
  ['TimeoutStopSec=infinity', Number.POSITIVE_INFINITY],
  ['TimeoutStopSec=5 parsecs', undefined],
])('a unit with %j has a grace period of %s ms', async ([setting, expected], t) => {
  const [unit] = await read(t, { 'a.service': `[Service]\nExecStart=/bin/a\n${setting}` })
  expect(unit.grace.value).toBe(expected)
})

test('a drop-in overrides its unit, and a key in another section is misplaced', async (t) => {
  const units = await read(t, {
    'bus.service': '[D-BUS Service]\nExec=/bin/a',
    'a.service':
      '[Unit]\nKillMode=mixed\n[Service]\nType=oneshot\nExecStart=/bin/old\nEnvironment="A=b c" \\\n# note\n D=e',
    'a.service.d/stop.conf': '[Service]\nTimeoutStopSec=5\nExecStart=\nExecStart=-/usr/bin/node a.js',
  })
  expect(units).toMatchObject([
    { job: true, grace: { value: 5000 }, misplaced: [{ key: 'KillMode', at: { line: 2 } }] },
  ])
  const [{ env, signalPath }] = units[0].containers
  expect([env.get('A').value, env.get('D').value, signalPath[0].program]).toEqual(['b c', 'e', 'node'])
})

test.for([
  ['control-group', 'yes'],
  ['mixed', 'maybe'],
])('with KillMode=%s, whether npm passes the signal is %s', async ([mode, passes], t) => {
  const [unit] = await read(t, { 'a.service': `[Service]\nExecStart=/usr/bin/npm start\nKillMode=${mode}` })
  expect(unit.containers[0].signalPath[0].passesSignal).toBe(passes)
})
