import { existsSync, writeFileSync } from 'node:fs'

const SHELL = '/bin/sh'

/** Ends the process without waiting for its threads. Each method is tried only if the method before it has failed. */
export function forceExit(code: number): never {
  attempt(() => replaceProcess(code))
  attempt(() => process.kill(process.pid, 'SIGKILL'))
  // The kernel drops a signal that PID 1 sends to itself, but `process.abort()` then ends in a fault, which works. That
  // fault would dump core, so the dump is told to hold no memory, and the working folder is changed to a folder in
  // which no file can be created.
  attempt(() => writeFileSync('/proc/self/coredump_filter', '0'))
  attempt(() => process.chdir('/proc'))
  return process.abort()
}

/** Replaces the process with a program that only exits, which keeps the exit code. Node has `execve` from 22.15. */
function replaceProcess(code: number): void {
  const execve: ((file: string, args: string[], env: object) => never) | undefined = Reflect.get(process, 'execve')
  if (existsSync(SHELL)) execve?.(SHELL, ['sh', '-c', `exit ${code & 255}`], {})
  else execve?.(process.execPath, ['node', '--eval', `process.exitCode = ${code}`], {})
}

function attempt(step: () => void): void {
  try {
    step()
  } catch {
    // The platform or Node's permission model may forbid any of these steps, and the next must still be tried.
  }
}
