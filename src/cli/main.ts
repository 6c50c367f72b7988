#!/usr/bin/env node
// The `lameduck` command. Each subcommand has a file of its name, which is loaded only when the subcommand runs. That
// file reads the flags, calls the tool, prints the report and returns the exit code.

import { LameduckError } from '../common/errors.js'
import { COULD_NOT_RUN, parseFlags, usageError, version } from './usage.js'

const HELP = `Usage: lameduck <command>

Commands:
  check   Add up a repository's shutdown timeouts, and follow the signal to the app
  drill   Rehearse a rollout or a crash under load, and name the cause of every loss
  schema  Print the SQL of the store's tables, for your own migrations
  store   Look at a store's jobs and outbox, and retry or discard what has failed

Options:
  -h, --help     Show this help, or after a command, that command's
  -v, --version  Show the version`

async function main(args: string[]): Promise<number> {
  const [command, ...rest] = args
  if (command === 'check') return (await import('./check.js')).checkCommand(rest)
  if (command === 'drill') return (await import('./drill.js')).drillCommand(rest)
  if (command === 'schema') return (await import('./schema.js')).schemaCommand(rest)
  if (command === 'store') return (await import('./store.js')).storeCommand(rest)
  if (command && !command.startsWith('-')) throw usageError(`Unknown command "${command}". See "lameduck --help".`)

  const { values } = parseFlags('lameduck', {
    args,
    options: { help: { type: 'boolean', short: 'h' }, version: { type: 'boolean', short: 'v' } },
  })
  if (!values.help && !values.version) throw usageError(HELP)
  console.log(values.help ? HELP : version())
  return 0
}

// A closed pipe, as after `| head`, must not change the exit code.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {})

process.exitCode = await main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(error instanceof LameduckError ? error.message : error)
  return COULD_NOT_RUN
})
