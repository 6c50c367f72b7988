import { invalidOption } from './errors.js'

type Fields = Record<string, unknown>
type Level = 'info' | 'warn' | 'error'

/** lameduck's own log. An error goes in the field `err`. Logging never throws. */
export type Log = Record<Level, (message: string, fields?: Fields) => void>

// biome-ignore lint/suspicious/noExplicitAny: every logger library types these arguments in its own way
type LogMethod = (...args: any[]) => unknown

/**
 * A logger with a `log` method (console, winston, Nest) is called as `(message, fields)`.
 * One without (pino, bunyan) is called as `(fields, message)`.
 */
export type Logger = { warn: LogMethod; error: LogMethod } & ({ info: LogMethod } | { log: LogMethod })

type Write = (level: Level, message: string, fields: Fields) => void

export function createLog(logger: Logger | false | undefined): Log {
  const write = logger === false ? () => {} : logger === undefined ? toStderr() : toLogger(logger)
  const at =
    (level: Level) =>
    (message: string, fields: Fields = {}) => {
      try {
        write(level, message, fields)
      } catch {
        // A logger whose transport has closed must not break the stop, and there is nowhere left to say so.
      }
    }
  return { info: at('info'), warn: at('warn'), error: at('error') }
}

function toLogger(logger: Logger): Write {
  const methods: Partial<Record<Level | 'log', LogMethod>> = logger ?? {}
  const method = (level: Level) => (level === 'info' ? (methods.info ?? methods.log) : methods[level])
  if (!method('info') || !method('warn') || !method('error')) {
    throw invalidOption('logger needs info, warn and error methods, as pino and console have. Pass false for no log.')
  }
  return (level, message, fields) => {
    if (methods.log) method(level)?.call(logger, message, fields)
    else method(level)?.call(logger, fields, message)
  }
}

function toStderr(): Write {
  const print = (line: string) => process.stderr.write(`${line}\n`)
  if (process.stderr.isTTY) {
    return (level, message, { err }) => {
      const stack = err instanceof Error ? `\n${err.stack}` : ''
      print(`lameduck: ${level === 'info' ? '' : `${level}: `}${message}${stack}`)
    }
  }
  return (level, msg, fields) => {
    const line = { level, time: new Date().toISOString(), name: 'lameduck', msg, ...fields }
    print(JSON.stringify(line, withErrors))
  }
}

function withErrors(key: string, value: unknown): unknown {
  if (value instanceof Error) {
    const { name, message, stack, code, cause } = value as NodeJS.ErrnoException
    return { type: name, message, code, stack, cause: cause === undefined ? undefined : String(cause) }
  }
  // Anything can be thrown, including what JSON cannot hold.
  return key === 'err' ? String(value) : value
}
