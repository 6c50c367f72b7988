import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import { describe, test } from 'vitest'
import manifest from '../../package.json' with { type: 'json' }
import { fixture, lameduck } from './support.js'

describe.concurrent('lameduck', () => {
  const QUICK = ['drill', '--replicas=1', '--lag=300ms', '--rate=50', '--warm-up=800ms', '--request=/slow']

  test('drill exits 1 on a loss, with progress on stderr and the report on stdout', async ({ expect }) => {
    const { code, stdout, stderr } = await lameduck([...QUICK, '--', ...fixture('server.js')]).finished
    expect(stderr).toMatch(/replica 1 .*SIGTERM/)
    expect(stdout).toMatch(/FAIL.*killed-in-flight/s)
    expect(code).toBe(1)
  })

  test.for([
    [0, 'pass', []],
    [3, 'inconclusive', ['--rate=1']],
  ])('drill exits %i for the verdict %s', async ([exit, verdict, flags], { expect }) => {
    const args = [...QUICK, ...flags, '--json', '--', ...fixture('server.js', 'drains=2500')]
    const { code, stdout } = await lameduck(args).finished
    expect({ code, verdict: JSON.parse(stdout).verdict }).toEqual({ code: exit, verdict })
  })

  test.for<[string[], string]>([
    [['--version'], manifest.version],
    [['--help'], 'Usage: lameduck <command>'],
    [['drill', '-h'], 'Usage: lameduck drill [flags] -- <command>'],
  ])('%j answers and exits 0', async ([args, text], { expect }) => {
    expect(await lameduck(args).finished).toEqual({ code: 0, stdout: expect.stringContaining(text), stderr: '' })
  })

  test.for<[string[], RegExp]>([
    [[], /^Usage: lameduck/],
    [['dril'], /Unknown command "dril"/],
    [['drill'], /Give the command that starts your service/],
    [['drill', 'node', 'server.js'], /"--" before the command: .* -- node/],
    [['drill', '--fast', '--', 'node'], /Unknown option '--fast'\. See "lameduck drill --help"/],
    [['drill', '--html', 'package.json/report.html', '--', 'node'], /Cannot write the report package\.json/],
    [['drill', '--', 'no-such-program'], /"no-such-program" was not found\. Check its spelling/],
    [['drill', '--', 'node server.js'], /give each word as an argument of its own/],
    [['drill', '--', './package.json'], /is not executable/],
    [['drill', '--', 'sh', '-c', 'echo no database >&2; exit 3'], /code 3 before it was ready.*\| no database/s],
  ])('%j exits 2 and says what to do', async ([args, message], { expect }) => {
    expect(await lameduck(args).finished).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) })
  })

  test('drill exits 2 for a service with a fixed port, and shows its output', async ({ expect, onTestFinished }) => {
    const holder = createServer().listen(0, '127.0.0.1')
    onTestFinished(() => void holder.close())
    await once(holder, 'listening')
    const { port } = holder.address() as AddressInfo
    const { code, stderr } = await lameduck(['drill', '--', ...fixture('server.js', `port=${port}`)]).finished
    expect(stderr).toMatch(/listen on the port in PORT, or put \{port\} in its arguments.*\| .*EADDRINUSE/s)
    expect(code).toBe(2)
  })
})
