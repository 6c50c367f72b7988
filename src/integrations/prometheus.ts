import { Gauge, type Registry, register } from 'prom-client'
import { unsupportedLibrary } from '../common/libraries.js'
import type { Component } from '../lifecycle/component.js'
import { stopGauges } from '../lifecycle/gauges.js'
import { checkMetricsOptions, type MetricsOptions, storeGauges } from '../store/status/gauges.js'

export type { MetricsOptions }

/**
 * Reports work in flight, and the figures of the stop, as prom-client gauges. The figures of the stop exist only once
 * the close phase has ended, when no scrape will come, so push them in `life.onExit`.
 *
 * @example
 * life.add(prometheusMetrics(register, { store }))
 */
export function prometheusMetrics(
  registry: Pick<Registry, 'registerMetric'> = register,
  options: MetricsOptions = {},
): Component {
  checkMetricsOptions('prometheusMetrics', registry, options)
  if (!callsCollect()) {
    throw unsupportedLibrary('prometheusMetrics', 'prom-client', '13 or later', 'its gauges have no collect callback')
  }
  return {
    name: 'prometheus',
    attach(context) {
      for (const { name, help, seconds, labelNames, read } of [
        ...stopGauges(context),
        ...storeGauges(context, options),
      ]) {
        const gauge = new Gauge({
          name: name.replaceAll('.', '_') + (seconds ? '_seconds' : ''),
          help,
          labelNames,
          registers: [],
          async collect() {
            const readings = (await read()) ?? []
            this.reset()
            // A gauge with no labels would read 0 before there is anything to read.
            if (labelNames.length === 0) this.remove()
            for (const { value, labels } of readings) this.set(labels, value)
          },
        })
        registry.registerMetric(gauge)
      }
    },
  }
}

/** Before version 13, prom-client ignores `collect`, and every gauge would read 0 for ever. */
function callsCollect(): boolean {
  let called = false
  const collect = () => {
    called = true
  }
  new Gauge({ name: 'lameduck_trial', help: 'It is never registered.', registers: [], collect }).get()
  return called
}
