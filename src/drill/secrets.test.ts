import { expect, test } from 'vitest'
import { completePlan, type PlanOptions } from './plan.js'
import { redactorFor, setupOf } from './secrets.js'

const redact = (options: PlanOptions, text: string) => redactorFor(completePlan(options))(text)
const header = (name: string, value: string): PlanOptions => ({ headers: [[name, value]] })
const path = (path: string): PlanOptions => ({ requests: [{ method: 'GET', path }] })

const AWKWARD = 'a/b&c "d"+é%41\\z'

test.for([
  ['as it is', AWKWARD],
  ['in JSON', JSON.stringify(AWKWARD).slice(1, -1)],
  ['in the JSON of Go and PHP', 'a\\/b\\u0026c \\"d\\"+\\u00e9%41\\\\z'],
  ['in JSON inside JSON', JSON.stringify(JSON.stringify(AWKWARD)).slice(3, -3)],
  ['in a URL', encodeURIComponent(AWKWARD)],
  ['in a form', new URLSearchParams({ x: AWKWARD }).toString().slice(2)],
  ['in HTML', 'a&#x2F;b&amp;c &quot;d&#34;+é%41\\z'],
  ['in base64', Buffer.from(AWKWARD).toString('base64')],
])('a secret is redacted %s', ([, form]) => {
  expect(redact({ body: JSON.stringify({ password: AWKWARD }) }, `got <${form}> 100%25`)).toBe('got <***> 100%25')
})

test.for<[PlanOptions, string, string]>([
  [header('Authorization', 'Bearer sesame'), 'Bearer auth with sesame', 'Bearer auth with ***'],
  [header('Authorization', `Basic ${btoa('bob:sesame')}`), 'bob:sesame, or sesame', '***, or ***'],
  [header('Cookie', 'theme=dark; sid=sesame'), 'sid is sesame', 'sid is ***'],
  [header('X-Tenant', 'acme'), 'for acme', 'for ***'],
  [path('/cart?access_token=se%2Fsame&page=2'), 'se/same on page=2', '*** on page=2'],
  [path('/cart?pin=42'), 'pin=42 after 42 ms', 'pin=*** after 42 ms'],
  [path('/cart?t=sesame'), '{"t":"sesame"}', '{"t":"***"}'],
  [path('/cart?sesame'), 'got sesame', 'got ***'],
  [{ body: 'sesame' }, 'got sesame', 'got ***'],
  [{ env: { DB_PW: 'sesame' } }, 'got sesame', 'got ***'],
  [{ ready: '/up?key=sesame' }, 'sesame', '***'],
  [{ body: '{"id":"{id}","card":{"number":4111111111111111}}' }, 'card 4111111111111111', 'card ***'],
  [{ body: 'user=bob&password=open+sesame' }, 'tried open sesame', 'tried ***'],
  [{ env: { DATABASE_URL: 'postgres://app:sesame@db/shop' } }, 'wrong: sesame', 'wrong: ***'],
  [{ env: { DB_PASSWORD: 'postgres' } }, 'postgres has DB_PASSWORD=postgres', 'postgres has DB_PASSWORD=***'],
  [{ effects: ['psql postgres://app:sesame@db/shop'] }, 'wrong: sesame', 'wrong: ***'],
  [{ effects: ['PGPASSWORD=sesame psql'] }, 'wrong: sesame', 'wrong: ***'],
  [{ effects: [`curl -H 'Authorization: Bearer sesame'`] }, 'wrong: sesame', 'wrong: ***'],
  [{ command: ['app', '--api-key', 'sesame'] }, 'wrong: sesame', 'wrong: ***'],
  [{}, 'redis://:p@ss@cache:6379/0', 'redis://***@cache:6379/0'],
])('given %j, %j is shown as %j', ([options, text, shown]) => {
  expect(redact(options, text)).toBe(shown)
})

test('short and common values leave ordinary text alone', () => {
  const options: PlanOptions = {
    ...path('/orders?page=1&sort=name'),
    headers: [
      ['Content-Type', 'application/json'],
      ['X-Debug', 'true'],
      ['X-Team', 'list'],
    ],
    body: '{"state":"open","note":"the connection closed","count":3}',
    env: { NODE_ENV: 'production', LOG_LEVEL: 'info', WORKERS: '2', LAMEDUCK_DRAIN_DELAY: '2500ms' },
  }
  const text = 'info: listening in production, 2 of 3 open, 1 connection, name true, application/json, 2500ms'
  expect(redact(options, text)).toBe(text)
})

test('the setup keeps the words that the drill itself goes by', () => {
  const plan = completePlan({ ...header('X-Token', 'kubernetes'), command: ['app', 'kubernetes'], ready: '/up?key=1' })
  expect(setupOf(plan)).toMatchObject({
    platform: 'kubernetes',
    target: { command: ['app', '***'] },
    ready: '/up?key=***',
  })
})

test('a hex dump is redacted, though it splits the secret', () => {
  const dump = [
    '00000000  7b 22 70 61 73 73 77 6f  72 64 22 3a 22 68 75 6e  |{"password":"hun|',
    '00000010  74 65 72 22 7d                                    |ter"}|',
    'got <Buffer 7b 22 70 61 73 73 77 6f 72>',
    '20260131 12:00 took 10 ms',
  ]
  expect(redact({ body: '{"password":"hunter"}' }, dump.join('\n'))).toBe(`***\n***\ngot <Buffer ***\n${dump[3]}`)
})
