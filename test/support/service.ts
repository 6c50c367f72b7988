import { spawn } from 'node:child_process'
import { EventEmitter, once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { PLATFORMS } from '../../src/lifecycle/platforms.js'

export { freePort } from './ports.js'

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))

/** This process's environment, without the markers of whatever platform runs the tests. */
export function neutralEnv(extra = {}) {
  const markers = Object.values(PLATFORMS).flatMap((platform) => Object.keys(platform.markers))
  const inherited = Object.entries(process.env).filter(([name]) => !markers.includes(name) && !/^LAMEDUCK_/.test(name))
  return { ...Object.fromEntries(inherited), ...extra }
}

/** Runs module source as a real process. It can import 'lameduck', as a user would. */
export function runSource(t, source, options = {}) {
  return run(t, process.execPath, ['--input-type=module', '--eval', source], options)
}

/** Runs a command, which is killed when the test ends. `t` is the test's context. */
export function run(t, command, args, { env, cwd = ROOT } = {}) {
  const child = spawn(command, args, { cwd, env: neutralEnv(env), detached: true })
  const lines = []
  const changes = new EventEmitter().setMaxListeners(0)
  let over = false
  for (const stream of [child.stdout, child.stderr]) {
    createInterface({ input: stream }).on('line', (line) => {
      lines.push(line)
      changes.emit('change')
    })
  }
  const exited = once(child, 'close').then(([code, signal]) => {
    over = true
    changes.emit('change')
    return { code, signal }
  })
  t.onTestFailed(() => console.error(lines.slice(-60).join('\n').slice(-8000)))
  t.onTestFinished(async () => {
    try {
      if (!over) process.kill(-child.pid, 'SIGKILL')
    } catch {
      // It ended a moment ago.
    }
    await exited
  })

  const logs = () => lines.filter((line) => line.startsWith('{"level"')).map((line) => JSON.parse(line))
  const report = () => logs().find((entry) => entry.report)?.report

  /** Resolves to the first line of output, past or future, that matches. */
  async function line(pattern) {
    for (let next = 0; ; await once(changes, 'change')) {
      for (; next < lines.length; next++) {
        if (typeof pattern === 'string' ? lines[next] === pattern : pattern.test(lines[next])) return lines[next]
      }
      if (over) throw new Error(`The process ended without printing ${pattern}:\n${lines.join('\n')}`)
    }
  }
  const phase = (name) => line(new RegExp(`"phase":"${name}","elapsed"`))

  return {
    child,
    /** stdout and stderr. Order holds only within each. */
    lines,
    /** Resolves to `{ code, signal }`. */
    exited,
    logs,
    report,
    line,
    /** Resolves once the lifecycle has logged that this phase began. */
    phase,
    ready: () => line(/"msg":"ready"/),
    /** Sends the signal, and resolves once the process has announced its stop. With `killAfter`, SIGKILL follows. */
    async signal(signal = 'SIGTERM', { killAfter } = {}) {
      child.kill(signal)
      if (killAfter) {
        const timer = setTimeout(() => child.kill('SIGKILL'), killAfter)
        exited.then(() => clearTimeout(timer))
      }
      await phase('announce')
    },
  }
}
