properties:
  highAvailability:
    description: Запускать ли по две реплики. Если не задано, решает платформа.
  managedNodes:
    description: Какими узлами управляет модуль.
    properties:
      labelKey:
        description: Лейбл узла, который включает или выключает управление.
      enabledByDefault:
        description: Управлять ли узлом без этого лейбла.
  deviceApproval:
    description: Политика одобрения карт.
    properties:
      mode:
        description: Какие карты одобрены, пока их spec.approved не задан.
      selector:
        description: В режиме Selector — лейблы одобряемых GPUDevice.
        properties:
          matchLabels:
            description: Лейблы, которые должны иметь именно эти значения.
          matchExpressions:
            description: Условия, которые должны выполняться все.
  scheduling:
    description: Подсказки для размещения подов из пулов.
    properties:
      defaultStrategy:
        description: Как размещать поды из пулов.
      topologyKey:
        description: Лейбл узла, по значениям которого распределяются поды.
  pools:
    description: Агент в роли плагина устройств.
    properties:
      deviceListStrategy:
        description: Как под из пула получает карты. auto выбирает первый из способов envvar, volume-mounts и cdi, который работает на узле.
  inventory:
    description: Сроки инвентаризации.
    properties:
      resyncPeriod:
        description: Как часто заново пересчитываются узлы с незавершёнными изменениями и ещё 32 других.
      retention:
        description: Сколько хранятся решения после удаления узла или замены карты.
      historyRetention:
        description: Сколько хранится история карты после последней записи.
  repair:
    description: Что делать с неисправной картой.
    properties:
      mode:
        description: Что делать при каждой неисправности. Каждый режим дополняет предыдущий.
      onRequest:
        description: Выдаёт ли чарт права для `gpuctl repair` и в режимах мягче Reset.
      maxNodes:
        description: Сколько узлов с GPU можно одновременно освобождать, сбрасывать или перезагружать; не меньше одного.
      stopAbove:
        description: Ремонт не начинается, пока неисправности есть на большей доле узлов с GPU и более чем на трёх.
      drainTimeout:
        description: Сколько ждать ухода подов, которые занимают карту.
      maxFaults:
        description: После стольких неисправностей за window карта получает шаг ReplacementRequired.
      window:
        description: Срок, за который считается maxFaults.
  monitoring:
    description: Prometheus и Grafana.
    properties:
      serviceMonitor:
        description: Устанавливать ли объекты Prometheus и Grafana.
      labels:
        description: Лейблы, по которым Prometheus выбирает эти объекты.
  isolation:
    description: Taints и tolerations.
    properties:
      enabled:
        description: Не пускать ли обычные поды на узлы с GPU.
      taint:
        description: Taint узлов с GPU.
        properties:
          key:
            description: Ключ.
          value:
            description: Значение.
          effect:
            description: Эффект.
      extraResources:
        description: Другие ресурсы, запрос которых делает под GPU-подом.
      deviceClasses:
        description: Классы устройств DRA, заявка на которые делает под GPU-подом, помимо двух классов модуля.
      ignoreDaemonSets:
        description: DaemonSet’ы, которым taint может закрыть узлы с GPU.
  runtimeClassName:
    description: RuntimeClass NVIDIA, если эта среда выполнения не используется по умолчанию.
  nodeFeatureDiscovery:
    description: Как установлен NFD.
    properties:
      external:
        description: NFD работает, но не как модуль Deckhouse.
  bootstrap:
    description: Что работает на узлах с GPU.
    properties:
      agent:
        description: Агент модуля.
        properties:
          enabled:
            description: Запускать ли агент.
          image:
            description: Образ вместо стандартного.
      gfd:
        description: GPU Feature Discovery.
        properties:
          enabled:
            description: Запускать ли GFD.
          image:
            description: Образ вместо стандартного.
      dcgm:
        description: DCGM hostengine.
        properties:
          enabled:
            description: Запускать ли DCGM.
          image:
            description: Образ вместо стандартного.
      dcgmExporter:
        description: Экспортёр метрик DCGM.
        properties:
          enabled:
            description: Запускать ли экспортёр.
          image:
            description: Образ вместо стандартного.
      devicePlugin:
        description: Плагин устройств NVIDIA.
        properties:
          enabled:
            description: Запускать ли плагин.
          image:
            description: Образ вместо стандартного.
          deviceListStrategy:
            description: Как среда выполнения NVIDIA узнаёт карты контейнера.
      migManager:
        description: MIG manager.
        properties:
          enabled:
            description: Запускать ли MIG manager.
          image:
            description: Образ вместо стандартного.
          layouts:
            description: Разбиения для лейбла узла nvidia.com/mig.config. Если пусто, действуют встроенные.
          allowReboot:
            description: Перезагружать ли узел без drain, если не удалось включить или выключить MIG.
          stopHostServices:
            description: Службы узла, которые останавливаются на время изменения. Если список не пуст, может быть остановлен и kubelet.
      migStrategy:
        description: Как GFD и плагин NVIDIA называют экземпляры MIG.
      driverRoot:
        description: Где на узле находится драйвер. Если не задано, агент ищет его сам, а остальные компоненты используют /.
  nodeSelector:
    description: Узлы для контроллера и вебхука.
  tolerations:
    description: Tolerations контроллера и вебхука.
  resources:
    description: Процессор и память для подов модуля.
    properties:
      controller:
        description: Для контроллера.
        properties:
          requests:
            description: Что гарантировано контейнеру.
            properties:
              cpu:
                description: Ядра процессора.
              memory:
                description: Память.
          limits:
            description: Сколько он может использовать.
            properties:
              cpu:
                description: Ядра процессора.
              memory:
                description: Память.
      webhook:
        description: Для вебхука.
        properties:
          requests:
            description: Что гарантировано контейнеру.
            properties:
              cpu:
                description: Ядра процессора.
              memory:
                description: Память.
          limits:
            description: Сколько он может использовать.
            properties:
              cpu:
                description: Ядра процессора.
              memory:
                description: Память.
      agent:
        description: Для агента вместе с проверкой CUDA.
        properties:
          requests:
            description: Что гарантировано контейнеру.
            properties:
              cpu:
                description: Ядра процессора.
              memory:
                description: Память.
          limits:
            description: Сколько он может использовать.
            properties:
              cpu:
                description: Ядра процессора.
              memory:
                description: Память.
