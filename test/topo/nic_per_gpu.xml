<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
    <info name="Description" value="8 GPUs, each behind a switch with its own NIC"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-18]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-14]" pci_busid="0000:10:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-14]" pci_busid="0000:11:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0">
              <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0">
              <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_0" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[15-18]" pci_busid="0000:10:01.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[16-18]" pci_busid="0000:15:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[17-17]" pci_busid="0000:16:00.0">
              <object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[18-18]" pci_busid="0000:16:01.0">
              <object type="PCIDev" pci_busid="0000:18:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_1" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-38]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[31-34]" pci_busid="0000:30:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[32-34]" pci_busid="0000:31:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[33-33]" pci_busid="0000:32:00.0">
              <object type="PCIDev" pci_busid="0000:33:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[34-34]" pci_busid="0000:32:01.0">
              <object type="PCIDev" pci_busid="0000:34:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_2" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[35-38]" pci_busid="0000:30:01.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[36-38]" pci_busid="0000:35:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[37-37]" pci_busid="0000:36:00.0">
              <object type="PCIDev" pci_busid="0000:37:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[38-38]" pci_busid="0000:36:01.0">
              <object type="PCIDev" pci_busid="0000:38:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_3" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-02]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[01-01]" pci_busid="0000:00:00.0">
          <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="0.25"/>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[02-02]" pci_busid="0000:00:01.0">
          <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="1">
            <object type="OSDev" name="eno1" osdev_type="2"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[50-58]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[51-54]" pci_busid="0000:50:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[52-54]" pci_busid="0000:51:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[53-53]" pci_busid="0000:52:00.0">
              <object type="PCIDev" pci_busid="0000:53:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[54-54]" pci_busid="0000:52:01.0">
              <object type="PCIDev" pci_busid="0000:54:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_4" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[55-58]" pci_busid="0000:50:01.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[56-58]" pci_busid="0000:55:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[57-57]" pci_busid="0000:56:00.0">
              <object type="PCIDev" pci_busid="0000:57:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[58-58]" pci_busid="0000:56:01.0">
              <object type="PCIDev" pci_busid="0000:58:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_5" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[70-78]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[71-74]" pci_busid="0000:70:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[72-74]" pci_busid="0000:71:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[73-73]" pci_busid="0000:72:00.0">
              <object type="PCIDev" pci_busid="0000:73:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[74-74]" pci_busid="0000:72:01.0">
              <object type="PCIDev" pci_busid="0000:74:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_6" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[75-78]" pci_busid="0000:70:01.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[76-78]" pci_busid="0000:75:00.0">
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[77-77]" pci_busid="0000:76:00.0">
              <object type="PCIDev" pci_busid="0000:77:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            </object>
            <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[78-78]" pci_busid="0000:76:01.0">
              <object type="PCIDev" pci_busid="0000:78:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
                <object type="OSDev" name="mlx5_7" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
